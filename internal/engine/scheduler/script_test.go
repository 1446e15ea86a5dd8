package scheduler

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// play runs a script of "command -> expected output" lines, with pages of 4 tokens.
//
//	local|prefill|decode NAME LENGTH NEW [PRIORITY]   names with one first letter share tokens
//	offline ROLE NAME LENGTH NEW                      the same, for offline work
//	launch, finish [ACCEPTED], step                   step is a launch and its finish
//	commit NAME, remove NAME, draft NAME COUNT, state NAME..., pages, slots
//	pause NAME, resume NAME                           pause is for the oldest launched step
//	COUNT* COMMAND                                    repeats; the last output counts
func play(t *testing.T, config Config, script string) *Scheduler {
	t.Helper()
	config.PageSize = 4
	p := &player{s: New(config), sequences: map[string]*Sequence{}}
	for line := range strings.Lines(strings.TrimSpace(script)) {
		command, want, checked := strings.Cut(strings.TrimSpace(line), " -> ")
		words, repeats := strings.Fields(command), 1
		if count, ok := strings.CutSuffix(words[0], "*"); ok {
			words, repeats = words[1:], number(count)
		}
		var got string
		for range repeats {
			got = p.do(words[0], words[1:])
			if err := p.s.Verify(); err != nil {
				t.Fatalf("%s: %v", command, err)
			}
		}
		if checked && got != want {
			t.Fatalf("%s\n got %s\nwant %s", command, got, want)
		}
	}
	return p.s
}

type player struct {
	s         *Scheduler
	sequences map[string]*Sequence
	launched  []*Batch
}

func number(word string) int {
	n, _ := strconv.Atoi(word)
	return n
}

func (p *player) do(command string, args []string) string {
	args = append(args, "", "")
	switch command {
	case "launch":
		return p.launch()
	case "finish":
		p.finish(number(args[0]))
	case "step":
		defer p.finish(0)
		return p.launch()
	case "commit":
		p.s.Commit(p.sequences[args[0]])
	case "remove":
		p.s.Remove(p.sequences[args[0]])
	case "pause":
		entries := p.launched[0].Entries
		p.s.Pause(&entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Sequence.Owner == args[0] })])
	case "resume":
		p.s.Resume(p.sequences[args[0]])
	case "offline":
		return p.add(roles[args[0]], true, args[1:])
	case "draft":
		p.sequences[args[0]].Draft = number(args[1])
	case "state":
		var states []string
		for _, name := range args[:len(args)-2] {
			states = append(states, describe(p.sequences[name]))
		}
		return strings.Join(states, ", ")
	case "pages":
		var pools []string
		for g := range p.s.groups {
			pools = append(pools, fmt.Sprintf("%d used, %d evictable", p.s.Usage(g).Used, p.s.Usage(g).Evictable))
		}
		return strings.Join(pools, "; ")
	case "slots":
		return fmt.Sprintf("%d used, %d snapshots", p.s.StateUsage().Used, p.s.StateUsage().Evictable)
	default:
		return p.add(roles[command], false, args)
	}
	return ""
}

var roles = map[string]Role{"local": Local, "prefill": Prefill, "decode": Decode}

func (p *player) add(role Role, offline bool, args []string) string {
	q := &Sequence{Role: role, Offline: offline, Length: number(args[1]), Priority: int64(number(args[3])), Owner: args[0]}
	q.MaxLength = q.Length + number(args[2])
	for page := range q.MaxLength / 4 { // hashes alone, as a simulation gives them
		q.Key.Hashes = append(q.Key.Hashes, uint64(args[0][0])<<32|uint64(page))
	}
	if err := p.s.Add(q); err != nil {
		return err.Error()
	}
	p.sequences[args[0]] = q
	return describe(q)
}

func describe(q *Sequence) string {
	text := [...]string{"ended", "prealloc", "transfer", "waiting", "running", "retracted", "inflight"}[q.State()]
	if q.State() == Waiting {
		text += [...]string{"", " for a slot", " for pages", " for state"}[q.Obstacle()]
	}
	for g := 0; q.State() == Transfer && g < len(q.charged); g++ {
		first, pages := q.Lacking(g)
		text += fmt.Sprintf(" %d:%d", first, first+len(pages))
	}
	return text
}

func (p *player) launch() string {
	b := p.s.Schedule()
	if b == nil {
		return "nothing"
	}
	p.launched = append(p.launched, b)
	var entries []string
	for _, entry := range b.Entries {
		entries = append(entries, fmt.Sprintf("%s[%d:%d]", entry.Sequence.Owner, entry.Start, entry.Start+entry.Len))
	}
	return strings.Join(entries, " ")
}

func (p *player) finish(accepted int) {
	if len(p.launched) > 0 {
		p.launched[0].Entries[0].Accepted = accepted
		p.s.Finish(p.launched[0])
		p.launched = p.launched[1:]
	}
}

func pool(pages int) Config {
	return Config{Groups: []kvcache.Group{{Pages: pages}}, StepTokens: 16, MaxRunning: 4, MaxQueued: 100}
}

func TestChunksFillWhatDecodingLeaves(t *testing.T) {
	play(t, pool(100), `
		local a 4 9
		step -> a[0:4]
		local b 20 2
		local c 30 2
		step -> a[4:5] b[0:15]
		step -> a[5:6] b[15:20] c[0:10]
		step -> a[6:7] b[20:21] c[10:24]
		state b c -> ended, running`)
}

func TestPriorityOrdersTheQueue(t *testing.T) {
	config := pool(100)
	config.MaxRunning, config.MaxQueued = 1, 3
	play(t, config, `
		local a 4 1
		local b 4 1 -1
		local c 4 1
		local d 4 1 -> the queue is full
		local e 400 1 -> the sequence can never fit
		step -> b[0:4]
		state a -> waiting for a slot
		step -> a[0:4]
		step -> c[0:4]`)
}

func TestEqualPromptsShareOnePrefill(t *testing.T) {
	s := play(t, pool(100), `
		local a1 22 3
		local a2 22 3
		step -> a1[0:16]
		local b 3 1
		step -> a1[16:22] b[0:3]
		step -> a1[22:23] a2[20:22]
		pages -> 7 used, 0 evictable`)
	if c := s.Counters(); c.CachedTokens != 20 || c.ComputedTokens != 22+2+3 {
		t.Errorf("counted %+v", c)
	}
}

func TestACancelDuringAStepFreesNothingUntilTheStepIsOver(t *testing.T) {
	config := pool(8)
	config.Pipelined = true
	play(t, config, `
		local a 30 1
		launch -> a[0:16]
		launch -> a[16:30]
		remove a
		decode b 8 2 -> prealloc
		finish
		pages -> 8 used, 0 evictable
		finish
		state b -> transfer 0:2
		pages -> 2 used, 0 evictable`)
}

func TestAPipelinedStepNeverRunsPastMaxTokens(t *testing.T) {
	config := pool(8)
	config.Pipelined = true
	play(t, config, `
		local a 3 2
		launch -> a[0:3]
		launch -> a[3:4]
		finish
		launch -> nothing
		finish
		pages -> 0 used, 1 evictable`)
}

func TestTheYoungestIsRetractedAndReturnsAheadOfNewArrivals(t *testing.T) {
	s := play(t, pool(6), `
		local a 2 14
		local b 2 14
		11* step -> a[11:12] b[11:12]
		decode c 1 1 -> prealloc
		step -> a[12:13]
		state b c -> retracted, prealloc
		2* step -> a[14:15]
		state a c -> ended, prealloc
		step -> b[8:13]
		state c -> transfer 0:1`)
	if c := s.Counters(); c.RetractedSequences != 1 || c.RetractedTokens != 12 || c.RecomputedTokens != 5 || c.ComputedTokens != 4 {
		t.Errorf("counted %+v", c)
	}
}

func TestRetractionWaitsForTheLaunchedStep(t *testing.T) {
	config := pool(6)
	config.Pipelined = true
	play(t, config, `
		local a 2 14
		local b 2 14
		10* step
		launch -> a[11:12] b[11:12]
		launch -> nothing
		finish
		launch -> a[12:13]`)
}

func TestTheOldestWaitsForATransferAndThenTakesItsPages(t *testing.T) {
	config := pool(6)
	config.MaxRunning = 1
	play(t, config, `
		local a 2 14
		step
		decode b 10 2 -> transfer 0:3
		10* step -> a[11:12]
		step -> nothing
		commit b
		step -> a[12:13]
		state b -> retracted
		3* step -> b[8:11]`)
}

func TestAnExportedPrefixIsHeldUntilRemoved(t *testing.T) {
	play(t, pool(4), `
		prefill a 10 0
		prefill b 10 0
		step -> a[0:10]
		step -> nothing
		state a b -> inflight, waiting for pages
		remove a
		step -> b[0:10]`)
}

func TestAReservationPinsItsPrefixAndCachesOnlyWhatWasCommitted(t *testing.T) {
	play(t, pool(8), `
		local a1 9 1
		step
		decode a2 18 2 -> transfer 2:5
		local b 14 1
		step -> nothing
		decode a3 18 2 -> transfer 2:5
		remove a3
		pages -> 5 used, 0 evictable
		commit a2
		decode a4 16 2 -> transfer 4:4
		step -> a2[18:19]`)
}

func TestSmallRequestsPassALargeOneButNotForEver(t *testing.T) {
	script := "decode a 4 1\ndecode big 28 2 -> prealloc\n"
	for range maxOvertaken {
		script += "decode s 3 1 -> transfer 0:1\nremove s\n"
	}
	play(t, pool(8), script+`decode s 3 1 -> prealloc
		local l 3 1
		step -> nothing
		remove a
		state big s l -> transfer 0:7, prealloc, waiting for pages`)
}

func TestRejectedGuessesAreRolledBack(t *testing.T) {
	config := pool(8)
	config.MaxDraft, config.Pipelined = 4, true
	play(t, config, `
		local a 3 8
		step
		draft a 9
		launch -> a[3:8]
		launch -> nothing
		finish 1
		launch -> a[5:10]
		finish 2
		step -> a[8:10]`)
}

func TestAWindowPoolSlidesAndItsTombstonesShortenAMatch(t *testing.T) {
	config := pool(100)
	config.Groups, config.StepTokens = append(config.Groups, kvcache.Group{Pages: 6, Window: 5}), 8
	play(t, config, `
		local a1 41 1
		4* step -> a1[24:32]
		pages -> 11 used, 0 evictable; 1 used, 5 evictable
		2* step -> a1[40:41]
		local a2 42 1
		step -> a2[40:42]
		local a3 14 1
		step -> a3[0:8]
		step
		local b 40 1
		5* step -> b[32:40]
		decode a4 41 2 -> transfer 10:11 9:11`)
}
