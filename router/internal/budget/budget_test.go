package budget

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// filled returns a pool that has no room and has a debtor, and the holds that fill it.
// They are on offer, and revoked lists them as they are taken back.
func filled(claim Claim, stalls time.Time) (p *Pool, holds []*Hold, revoked *[]*Hold) {
	p, revoked = NewPool(1000, 10), new([]*Hold)
	for h := p.Open(claim); h.Resize(110); h = p.Open(claim) {
		holds = append(holds, h)
	}
	for _, h := range holds {
		h.Offer(stalls, func() { *revoked = append(*revoked, h) })
	}
	time.Sleep(firstPoll)
	return p, holds, revoked
}

func TestWhoGetsMemoryFromAFullPool(t *testing.T) {
	greedy := Claim{Owner: "greedy"}
	for _, test := range []struct {
		name         string
		holder, asks Claim
		stallsIn     time.Duration
		size         int64
		gets, takes  bool
	}{
		{name: "not more of the same", holder: greedy, asks: greedy, size: 110},
		{name: "a smaller request", holder: greedy, asks: greedy, size: 30, gets: true},
		{name: "not one that will grow large", holder: greedy, asks: Claim{Owner: "greedy", Expected: 500}, size: 70},
		{name: "another owner", holder: greedy, asks: Claim{Owner: "light"}, size: 110, gets: true, takes: true},
		{name: "not an owner that would hold more", holder: greedy, asks: Claim{Owner: "light"}, size: 900},
		{name: "a better priority", holder: greedy, asks: Claim{Owner: "greedy", Priority: -1}, size: 110, gets: true, takes: true},
		{name: "online work", holder: Claim{Owner: "greedy", Offline: true}, asks: greedy, size: 110, gets: true, takes: true},
		{name: "not offline work", holder: greedy, asks: Claim{Owner: "light", Offline: true}, size: 110},
		{name: "not before the holder stalls", holder: greedy, asks: greedy, stallsIn: time.Hour, size: 110},
		{name: "anyone after it", holder: greedy, asks: greedy, stallsIn: time.Nanosecond, size: 110, gets: true, takes: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var stalls time.Time
			if test.stallsIn > 0 {
				stalls = time.Now().Add(test.stallsIn)
			}
			p, holds, revoked := filled(test.holder, stalls)
			var want []*Hold
			if test.takes {
				want = holds[len(holds)-1:] // the newest, and no more than is needed
			}
			if gets := p.Open(test.asks).Resize(test.size); gets != test.gets || !slices.Equal(*revoked, want) {
				t.Errorf("%s: got memory: %v, from %d holds", test.name, gets, len(*revoked))
			}
			if kept := holds[len(holds)-1].Keep(); kept == test.takes {
				t.Errorf("%s: the holder was told that it kept its memory: %v", test.name, kept)
			}
		})
	}
}

func TestHoldsThatGrowInAnyOrderAllFinishWithinTheBound(t *testing.T) {
	const size, allowance, largest = 1000, 10, 1500
	rapid.Check(t, func(t *rapid.T) {
		type growing struct {
			*Hold
			has, needs int64
		}
		p := NewPool(size, allowance)
		var all []*growing
		for _, needs := range rapid.SliceOfN(rapid.Int64Range(1, largest), 1, 12).Draw(t, "needs") {
			all = append(all, &growing{Hold: p.Open(Claim{Owner: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "owner")}), needs: needs})
		}
		for len(all) > 0 {
			first, step := rapid.IntRange(0, len(all)-1).Draw(t, "first"), rapid.Int64Range(50, 400).Draw(t, "step")
			all = slices.Concat(all[first:], all[:first])
			at := slices.IndexFunc(all, func(g *growing) bool { return g.Resize(min(g.needs, g.has+step)) })
			if at < 0 {
				t.Fatal("no hold can grow")
			}
			all[at].has = min(all[at].needs, all[at].has+step)
			var total, most int64
			for _, g := range all {
				total, most = total+max(0, g.has-allowance), max(most, g.has)
			}
			if total > size+most {
				t.Fatalf("%d bytes are held, and the largest hold has %d", total, most)
			}
			if all[at].has == all[at].needs {
				all[at].Resize(0)
				all = slices.Delete(all, at, at+1)
			}
		}
		if p.used != 0 || p.debtor != nil || len(p.holds)+len(p.owners) > 0 {
			t.Fatalf("the pool is not empty: %+v", p)
		}
	})
}

func TestOwnersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(1)
		var order string
		var all sync.WaitGroup
		for _, owner := range []string{"a", "a", "a", "a", "a", "b", "b"} {
			all.Go(func() {
				_ = turns.Do(t.Context(), owner, func() error {
					order += owner
					time.Sleep(time.Second)
					return nil
				})
			})
			synctest.Wait()
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := turns.Do(impatient, "c", func() error { return nil }); err == nil {
			t.Error("work ran out of turn")
		}
		if all.Wait(); order != "aababaa" || len(turns.lines) > 0 {
			t.Errorf("the order was %s, and %d lines are left", order, len(turns.lines))
		}
	})
}
