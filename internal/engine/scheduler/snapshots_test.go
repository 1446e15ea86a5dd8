package scheduler

import (
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// chat runs requests on a scheduler for a hybrid model, with a CPU worker's defaults.
type chat struct {
	*testing.T
	s *Scheduler
	// written counts the snapshots that steps have taken.
	written int
	fresh   int32
}

func newChat(t *testing.T, pageSize, slots int) *chat {
	return &chat{T: t, s: New(Config{
		PageSize: pageSize, Groups: []kvcache.Group{{Pages: 200_000 / pageSize}}, StateSlots: slots,
		StepTokens: 576, PrefillTokens: 512, MaxRunning: 64, MaxQueued: 100, Pipelined: true,
	})}
}

// text returns tokens that no other text has.
func (c *chat) text(length int) []int32 {
	c.fresh++
	return slices.Repeat([]int32{c.fresh}, length)
}

func (c *chat) add(role Role, prompt, answer []int32) *Sequence {
	all := slices.Concat(prompt, answer)
	q := &Sequence{Role: role, Key: kvcache.Key{Tokens: prompt}, Length: len(prompt), MaxLength: len(all) + 100, Owner: all}
	if err := c.s.Add(q); err != nil {
		c.Fatal(err)
	}
	if role == Decode {
		q.Key.Tokens = all[:q.Length+1]
		c.s.Commit(q)
	}
	return q
}

// run ends each answer as a stop token would: with the next step already launched.
func (c *chat) run() {
	for ahead := c.s.Schedule(); ahead != nil; {
		next := c.s.Schedule()
		for _, entry := range ahead.Entries {
			c.written += len(entry.State.Snapshots)
			if q := entry.Sequence; entry.Samples && q.State() == Running {
				q.Key.Tokens = q.Owner.([]int32)[:q.Length+1]
			}
		}
		c.s.Finish(ahead)
		for _, entry := range ahead.Entries {
			if q := entry.Sequence; q.State() == Inflight || q.Length == len(q.Owner.([]int32)) {
				c.s.Remove(q)
			}
		}
		if ahead = next; ahead == nil {
			ahead = c.s.Schedule()
		}
	}
	if c.s.Load().Waiting > 0 || c.s.Leaks() {
		c.Fatalf("stuck, or leaking, at %+v", c.s.Load())
	}
}

func (c *chat) serve(role Role, prompt, answer []int32) *Sequence {
	q := c.add(role, prompt, answer)
	c.run()
	return q
}

// hit is where a prompt that starts with the given tokens would be computed from.
func (c *chat) hit(shared []int32) int {
	return c.s.cache.Lookup(&kvcache.Key{Tokens: shared}, len(shared)).Position
}

// crowd fills the pool with the snapshots of other chats, and returns their prompts.
func (c *chat) crowd() (prompts [][]int32) {
	for c.s.StateUsage().Free > 1 {
		prompts = append(prompts, c.text(100))
		c.serve(Local, prompts[len(prompts)-1], c.text(60))
	}
	return prompts
}

func TestASecondTurnComputesAtMostOneIntervalAgain(t *testing.T) {
	for _, pageSize := range []int{1, 16, 24, 64} {
		for _, length := range []int{5, 255, 256, 257, 1024, 1030, 5000} {
			for _, role := range []Role{Local, Prefill, Decode} {
				c := newChat(t, pageSize, 40)
				c.crowd()
				prompt, answer := c.text(length), c.text(900)
				c.serve(role, prompt, answer)
				// A template writes the prompt's end anew, or the answer is tokenized differently.
				from, to := max(0, length-turnMargin), length+len(answer)-1
				switch role {
				case Prefill:
					to = length
				case Decode:
					from = length + c.s.SnapshotInterval() // the prefill worker has what is before
				}
				all := slices.Concat(prompt, answer)
				for shared := from; shared <= to; shared += 1 + shared%7 {
					if again := shared - c.hit(all[:shared]); again > c.s.SnapshotInterval() {
						t.Fatalf("pages of %d, role %d: %d of the first %d tokens are computed again after a prompt of %d", pageSize, role, again, shared, length)
					}
				}
			}
		}
	}
}

func TestTheEndOfAnAnswerIsKeptWithoutACopy(t *testing.T) {
	for length := 20; length < 60; length++ {
		c := newChat(t, 16, 8)
		prompt, answer := c.text(10), c.text(length)
		c.serve(Local, prompt, answer)
		all := slices.Concat(prompt, answer)
		if hit := c.hit(all); hit != (len(all)-1)/16*16 || c.written != 0 {
			t.Errorf("%d of %d tokens hit, after %d snapshots were written", hit, len(all), c.written)
		}
	}
}

func TestADecodeWorkerKeepsTheStateThatItImported(t *testing.T) {
	c := newChat(t, 16, 8)
	prompt := c.text(1000)
	c.serve(Decode, prompt, c.text(100))
	if hit := c.hit(prompt); hit != 992 {
		t.Errorf("%d tokens hit", hit)
	}
}

func TestASharedSystemPromptGetsASnapshotOfItsOwn(t *testing.T) {
	for _, c := range []struct{ question, second int }{{30, 2816}, {1500, 2816}, {20_000, 0}} {
		chat := newChat(t, 16, 40)
		chat.crowd()
		system := chat.text(3000)
		var cached []int
		for range 3 {
			cached = append(cached, chat.serve(Local, slices.Concat(system, chat.text(c.question)), chat.text(5)).Cached())
		}
		if want := []int{0, c.second, 2992}; !slices.Equal(cached, want) {
			t.Errorf("with questions of %d tokens, %v were cached, want %v", c.question, cached, want)
		}
	}
}

func TestRequestsThatArriveTogetherShareAPrefill(t *testing.T) {
	for name, c := range map[string]struct{ question, computed int }{
		"choices":   {0, 9000 + 7*8},
		"questions": {3000, 12_000 + (12_000 - 8192) + 6*3008},
	} {
		chat := newChat(t, 16, 40)
		system := chat.text(9000)
		for range 8 {
			chat.add(Local, slices.Concat(system, chat.text(c.question)), chat.text(5))
		}
		chat.run()
		if got := int(chat.s.Counters().ComputedTokens); got != c.computed {
			t.Errorf("%s: %d tokens were computed, want %d", name, got, c.computed)
		}
	}
}

func TestLongWorkLeavesMostSnapshotsOfOthers(t *testing.T) {
	c := newChat(t, 16, 30)
	others := c.crowd()
	c.written = 0
	c.serve(Local, c.text(128_000), c.text(1))
	if c.written > 16 {
		t.Errorf("a long prompt wrote %d snapshots", c.written)
	}
	c.serve(Local, c.text(10), c.text(20_000))
	lost := slices.DeleteFunc(slices.Clone(others), func(prompt []int32) bool { return c.hit(prompt) > 0 })
	if len(lost) > len(others)/3 {
		t.Errorf("%d of %d chats lost their snapshots", len(lost), len(others))
	}
}
