package scheduler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

func TestAShortPromptPassesALongOneBetweenChunks(t *testing.T) {
	for _, role := range []string{"local", "prefill"} {
		play(t, pool(200), strings.ReplaceAll(`
			ROLE long 400 1
			ROLE queued 300 1
			step -> long[0:16]
			step -> long[16:32]
			ROLE medium 40 1
			step -> medium[0:16]
			ROLE short 3 1
			step -> short[0:3]
			step -> medium[16:32]
			step -> long[32:48]
			step -> medium[32:40]
			step -> long[48:64]`, "ROLE", role))
	}
}

func TestPriorityDecidesBeforeLength(t *testing.T) {
	play(t, pool(200), `
		local a 40 1
		step -> a[0:16]
		local urgent 48 1 -1
		local short 3 1
		3* step -> urgent[32:48]
		step -> a[16:32]
		step -> a[32:40] short[0:3]`)
}

func TestAShortPromptDoesNotWaitForTheLongOneThatSharesItsStart(t *testing.T) {
	play(t, pool(200), `
		local a1 400 1
		step -> a1[0:16]
		local a2 30 1 -1
		step -> a2[16:30]`)
}

// flood plays a step for each of count short prompts.
func flood(count int) string { return strings.Repeat("local s 16 1\nstep\n", count) }

func TestALongPrefillKeepsAQuarterOfTheSteps(t *testing.T) {
	config := pool(200)
	config.PageSize, config.Groups[0].Pages = 4, 400
	s, long := New(config), &Sequence{Length: 160, MaxLength: 161}
	add := func(q *Sequence) {
		if err := s.Add(q); err != nil {
			t.Fatal(err)
		}
	}
	add(long)
	for steps := 0; long.State() != Ended; steps++ {
		if steps > maxPassed+4*160/16 {
			t.Fatalf("after %d steps it has %d tokens", steps, long.done)
		}
		add(&Sequence{Length: 16, MaxLength: 17, Priority: -1})
		s.Finish(s.Schedule())
	}
}

func TestALongPromptThatCannotStartYetDoesNotCloseTheQueue(t *testing.T) {
	play(t, pool(600), `
		local a 2000 1
		step
		local b 2100 1
		`+flood(2*(maxPassed+maxOvertaken))+`30* step
		state a b s -> running, waiting, ended`)
}

func TestChunksShrinkWithDepth(t *testing.T) {
	const chunk = 512
	for window, wantLast := range map[int]int{0: chunk / 7, 4096: chunk} {
		s := New(Config{PageSize: 16, Groups: []kvcache.Group{{Pages: 8192, Window: window}}, StepTokens: chunk, MaxRunning: 4, MaxQueued: 1})
		if err := s.Add(&Sequence{Length: 7 * shallowDepth, MaxLength: 7*shallowDepth + 1}); err != nil {
			t.Fatal(err)
		}
		last := 0
		for b := s.Schedule(); b != nil; b = s.Schedule() {
			if window == 0 && b.PrefillPairs > chunk*(shallowDepth+chunk) {
				t.Fatalf("a step has %+v", b.Size)
			}
			if b.PartialChunks > 0 {
				last = b.PrefillTokens
			}
			s.Finish(b)
		}
		if last != wantLast {
			t.Errorf("window %d: the last whole chunk has %d tokens, want %d", window, last, wantLast)
		}
	}
}

func TestAScoredPromptCountsAsLongAsItsRowsMakeIt(t *testing.T) {
	config := pool(100)
	config.PageSize, config.LogitRows = 4, 4
	s, short := New(config), &Sequence{Length: 16, MaxLength: 17}
	for _, q := range []*Sequence{{Length: 16, MaxLength: 17, Score: true}, short} {
		if err := s.Add(q); err != nil {
			t.Fatal(err)
		}
		s.Finish(s.Schedule())
	}
	if short.State() != Ended {
		t.Errorf("the short prompt is %s", describe(short))
	}
}

func TestOfflineChunksAreSmallAndNeverBesideAnOnlineOne(t *testing.T) {
	play(t, pool(100), `
		offline local x 40 9
		step -> x[0:4]
		local a 3 3 99
		step -> a[0:3]
		step -> a[3:4] x[4:5]
		2* step -> x[6:10]`)
}

func TestOfflineWorkGivesUpItsSlotInTheSameStep(t *testing.T) {
	config := pool(100)
	config.MaxRunning = 2
	s := play(t, config, `
		offline local x 2 20
		offline local y 2 20
		4* step -> x[4:5] y[4:5]
		local a 3 3
		step -> a[0:3] x[5:6]
		decode b 3 2 -> transfer 0:1
		commit b
		step -> a[3:4] b[3:4]
		state x y -> retracted, retracted
		step -> a[4:5] x[4:5]`)
	if c := s.Counters(); c.OfflineRetracted != 2 || c.RetractedSequences+c.RetractedTokens > 0 {
		t.Errorf("counted %+v", c)
	}
	if reserve := s.Load().Reserve; reserve > initialReserve {
		t.Errorf("the reserve rose to %d", reserve)
	}
}

func TestOfflineWorkGivesUpItsPages(t *testing.T) {
	start := "offline local x 16 8\n5* step -> x[16:17]\n"
	play(t, pool(8), start+"local a 20 2\nstep -> a[0:16]\nstate x -> retracted")
	play(t, pool(8), start+"decode a 20 2 -> transfer 0:5\nstate x -> retracted")
	// The online sequence is the younger, and was admitted with room to spare.
	play(t, pool(8), start+"local a 4 16\n9* step -> a[11:12]\nstate x -> retracted")
}

func TestOfflineWorkStaysIfLeavingWouldNotHelp(t *testing.T) {
	play(t, pool(8), `
		decode a 20 2 -> transfer 0:5
		offline local x 2 4
		step
		local b 20 2
		offline local y 2 1
		step -> x[2:3]
		state b y -> waiting for pages, waiting for pages`)
}

func TestLaunchedOfflineWorkSitsAStepOutAndIsThenRetracted(t *testing.T) {
	config := pool(100)
	config.MaxRunning, config.Pipelined = 2, true
	play(t, config, `
		local a 2 20
		offline local x 1 20
		2* step
		launch -> a[3:4] x[1:2]
		local b 3 3
		launch -> a[4:5]
		finish
		launch -> a[5:6] b[0:3]`)
}

func TestOfflineWorkFillsNeitherTheQueueNorThePoolWithTransfers(t *testing.T) {
	config := pool(16)
	config.MaxQueued = 2
	play(t, config, `
		offline decode w 8 2 -> transfer 0:2
		offline decode x 8 2 -> transfer 0:2
		offline decode y 8 2 -> prealloc
		offline local z 60 2
		offline local full 1 1 -> the queue is full
		decode a 44 2 -> transfer 0:11`)
}

func TestAnOnlinePromptDoesNotWaitForAnOfflinePrefillOfItsPrefix(t *testing.T) {
	play(t, pool(100), `
		offline prefill a1 40 0
		step -> a1[0:4]
		local a2 40 1
		step -> a2[4:20]`)
}

func TestAPausedSequenceLendsItsSlotAndThenTakesTurns(t *testing.T) {
	config := pool(100)
	config.MaxRunning, config.MaxDraft = 1, 2
	s := play(t, config, `
		local a 3 20
		local b 3 20
		step
		draft a 2
		launch -> a[3:6]
		pause a
		finish
		step -> b[0:3]
		draft a 0
		resume a
		step -> a[3:4]
		step -> b[3:4]
		launch -> a[4:5]
		pause a`)
	if load := s.Load(); fmt.Sprint(load.Running, load.Paused) != "1 1" {
		t.Errorf("the load is %+v", load)
	}
}

func TestOfflineWorkRecyclesItsOwnPagesBeforeAnOnlinePrefix(t *testing.T) {
	play(t, pool(8), `
		local a1 16 1
		step
		offline local x 16 1
		4* step
		offline local y 16 1
		4* step
		local a2 17 1
		step -> a2[16:17]`)
}

func TestWorkThatYieldsGoesLastAndInSmallChunks(t *testing.T) {
	config := pool(100)
	config.PageSize = 4
	s := New(config)
	greedy, light := &Sequence{Length: 4, MaxLength: 5, Yields: true}, &Sequence{Length: 20, MaxLength: 21}
	for _, q := range []*Sequence{greedy, light} {
		if err := s.Add(q); err != nil {
			t.Fatal(err)
		}
	}
	var chunks []int
	for b := s.Schedule(); b != nil; b = s.Schedule() {
		chunks = append(chunks, b.PrefillTokens)
		s.Finish(b)
	}
	if fmt.Sprint(chunks) != "[16 4 2 2]" {
		t.Errorf("the steps had %v tokens", chunks)
	}
}

func TestManyChoicesOfALongPromptTakeTurnsBesideAShortOne(t *testing.T) {
	config := pool(64)
	config.MaxRunning, config.StepTokens = 8, 256
	play(t, config, `
		local a1 201 6
		local a2 201 6
		local a3 201 6
		local a4 201 6
		local a5 201 6
		local a6 201 6
		step
		local b 1 6
		step
		step -> a1[202:203] a2[201:202] a3[201:202] a4[201:202] b[1:2]
		step -> a5[201:202] a6[201:202] b[2:3] a1[203:204] a2[202:203]`)
}

func TestASmallRequestIsFoundBehindManyThatDoNotFit(t *testing.T) {
	play(t, pool(8), "decode a 16 1\n"+strings.Repeat("decode big 20 1\n", 2*lookahead)+"decode small 3 1 -> transfer 0:1")
}
