package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// spell returns a text as one token for each byte.
func spell(text string) (ids []int32) {
	for _, b := range []byte(text) {
		ids = append(ids, firstByte+int32(b))
	}
	return ids
}

// complete waits for the whole answer to a question.
func complete(m *Matcher, tokens, guesses []int32) ([][]uint32, error) {
	ready := make(chan struct{}, 1)
	m.Ask(tokens, guesses, ready)
	for {
		if sets, done, err := m.Answer(); done {
			return sets, err
		}
		<-ready
	}
}

func TestAskingComputesNothingOnTheCallersGoroutine(t *testing.T) {
	c := newTestCompiler()
	warm := mustMatcher(t, c, Spec{Answer: []byte(`{"maxLength": 9}`)})
	if err := warm.Follow(t.Context(), spell(`"a`)); err != nil {
		t.Fatal(err)
	}
	var turns []*turn
	for range cap(c.budget.heavy) - 1 { // every core
		turns = append(turns, c.budget.cores.take(&account{}))
	}
	m, ready := newMatcher(warm.grammar), make(chan struct{}, 1)
	m.Ask(spell(`"a`), spell("b"), ready)
	if sets, done, _ := m.Answer(); len(sets) != 1 || done {
		t.Errorf("with no core free, %d masks are ready, and only the first is remembered", len(sets))
	}
	for _, turn := range turns {
		turn.end()
	}
	<-ready
	if sets, done, err := m.Answer(); len(sets) != 2 || !done || err != nil {
		t.Errorf("then %d are: %v", len(sets), err)
	}
}

// Many matchers of one grammar guess at random and drop their questions half answered.
func TestGuessesAndNeighboursChangeNoMask(t *testing.T) {
	schemas := testSchemas(t)
	for _, name := range []string{"pydantic/Person", "zod/Strings"} {
		spec := Spec{Answer: schemas[name], Reasoning: &Reasoning{Start: thinkToken, End: answerToken}}
		shared := newTestCompiler()
		var replies sync.WaitGroup
		for seed := range uint64(8) {
			rng := rand.New(rand.NewPCG(seed, 9))
			alone, m := mustMatcher(t, newTestCompiler(), spec), mustMatcher(t, shared, spec)
			ids, _ := walk(t, newMatcher(alone.grammar), rng, 3000)
			var want [][]uint32
			for _, id := range ids {
				want = append(want, alone.Allowed())
				_ = alone.Advance(id)
			}
			replies.Go(func() {
				defer m.Close()
				for told, at := 0, 0; at < len(ids); told, at = at, at+1+rng.IntN(3) {
					right := min(rng.IntN(4), len(ids)-1-at)
					m.Ask(ids[told:at], spell("a\x00"), nil)
					sets, err := complete(m, nil, append(slices.Clone(ids[at:at+right]), int32(len(testTokens()))))
					if err != nil || !slices.EqualFunc(sets, want[at:at+right+1], slices.Equal) {
						t.Errorf("%s, seed %d, token %d: %d masks for %d right guesses differ: %v", name, seed, at, len(sets), right, err)
						return
					}
				}
			})
		}
		replies.Wait()
		if live := shared.budget.live.Load(); live != 0 {
			t.Errorf("%d bytes count as in use after the last Close", live)
		}
	}
}

// costlySchema has masks that are all new, each with states for many patterns at once.
func costlySchema() []byte {
	options := []string{`{"pattern": "^.{0,1000}$"}`}
	for n := range 300 {
		options = append(options, fmt.Sprintf(`{"minLength": %d}`, 500+n))
	}
	return []byte(`{"anyOf": [` + strings.Join(options, ",") + `]}`)
}

func TestACheapGrammarDoesNotQueueBehindTheChoicesOfACostlyOne(t *testing.T) {
	c := newTestCompiler()
	grammar := mustMatcher(t, c, Spec{Answer: costlySchema()}).grammar
	var choices []*Matcher
	for n := range 60 {
		m := newMatcher(grammar)
		defer m.Close()
		choices = append(choices, m)
		m.Ask(spell(`"`+strings.Repeat("a", 300+5*n)), nil, nil)
	}
	if _, err := complete(mustMatcher(t, c, Spec{Answer: []byte(AnyObject)}), spell(`{"a`), nil); err != nil {
		t.Fatal(err)
	}
	if _, done, _ := choices[len(choices)/2].Answer(); done {
		t.Error("the cheap mask came after half of the costly ones")
	}
}

func TestTheCoreGoesToTheAccountThatHasUsedLeast(t *testing.T) {
	c := cores{free: 1}
	holder := c.take(&account{})
	order := make(chan time.Duration, 3)
	for i, used := range []time.Duration{2 * time.Hour, time.Hour, 0} {
		go func() {
			defer c.take(&account{used}).end()
			order <- used
		}()
		for waiting := 0; waiting <= i; time.Sleep(time.Millisecond) {
			c.mu.Lock()
			waiting = len(c.waiting)
			c.mu.Unlock()
		}
	}
	holder.end()
	if got := []time.Duration{<-order, <-order, <-order}; !slices.IsSorted(got) {
		t.Errorf("they went in the order %v", got)
	}
	idle := &account{}
	if c.take(idle); idle.used != 2*time.Hour {
		t.Errorf("an idle account has saved up: it starts at %v", idle.used)
	}
}

func TestLargeGrammarsNeitherDelayNorShutOutSmallOnes(t *testing.T) {
	large, err := Spec{Answer: []byte(`{"pattern": "a.{9}b"}`)}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	c := newTestCompiler()
	c.largeTurn <- struct{}{}
	c.budget.live.Add(maxLiveBytes)
	defer mustMatcher(t, c, Spec{Answer: testSchemas(t)["pydantic/Person"]}).Close()
	<-c.largeTurn
	if _, _, err := c.Compile(t.Context(), large, nil); !errors.Is(err, ErrBusy) {
		t.Errorf("with the memory taken: %v", err)
	}
	c.budget.live.Add(-maxLiveBytes)
	if _, _, err := c.Compile(t.Context(), large, nil); err != nil {
		t.Errorf("with the memory free again: %v", err)
	}
}

func TestAReplyEndsWithTheTokensThatItNames(t *testing.T) {
	spec, err := Spec{Answer: []byte(`{"const": 1}`), Reasoning: &Reasoning{Start: thinkToken, End: answerToken, Open: true}}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	c := newTestCompiler()
	for _, ends := range [][]int32{{endToken}, {padToken}, {padToken, firstByte + 'z'}} {
		m, _, err := c.Compile(t.Context(), spec, ends)
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(ends, bitset(m.Allowed()).has) {
			t.Errorf("%v may end the reply within its reasoning", ends)
		}
		sets, err := complete(m, []int32{answerToken, firstByte + '1'}, nil)
		if err != nil || !slices.Equal(members(sets[0]), ends) {
			t.Errorf("%v: got %v, %v", ends, sets, err)
		}
	}
}

func TestWarmMasksDoNotAllocate(t *testing.T) {
	m := mustMatcher(t, newTestCompiler(), Spec{Answer: []byte(`{"type": "string"}`)})
	tokens := spell("a")
	if _, err := complete(m, spell(`"a`), spell("aa")); err != nil {
		t.Fatal(err)
	}
	ready := make(chan struct{}, 1)
	if n := testing.AllocsPerRun(600, func() {
		m.Ask(tokens, tokens, ready)
		for _, done, _ := m.Answer(); !done; _, done, _ = m.Answer() {
			<-ready
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
