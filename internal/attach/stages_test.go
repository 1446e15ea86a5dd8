package attach

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

type figures = map[stage.Stage]time.Duration

func TestStagesAreLaidOutBetweenWhatTheSidecarSaw(t *testing.T) {
	// The call is at 10, the first output at 50, the answer at 90 and the attempt's end at 100. A ~ marks a derived stage.
	for _, c := range []struct {
		course   course
		reported figures
		want     string
	}{
		{course{role: stage.Unified}, nil, "~prefill_forward 10-50, ~decode_forward 50-90"},
		{course{role: stage.Unified}, figures{stage.PrefillWaiting: 15}, "prefill_waiting 10-25, ~prefill_forward 25-50, ~decode_forward 50-90"},
		{course{role: stage.Unified, answer: computed}, nil, "~prefill_forward 10-90"},
		{course{role: stage.Unified, answer: whole}, nil, "~decode_forward 10-90"},
		{course{role: stage.Unified, answer: whole}, figures{stage.PrefillForward: 20}, "prefill_forward 10-30, ~decode_forward 30-90"},
		{course{role: stage.Decode}, nil, "~decode_transfer 10-50, ~decode_forward 50-90"},
		{course{role: stage.Decode}, figures{stage.DecodeTransfer: 30, stage.DecodeForward: 38}, "decode_transfer 10-40, decode_forward 50-88"},
		{course{role: stage.Prefill}, figures{stage.PrefillBootstrap: 5}, "prefill_bootstrap 0-15, ~prefill_forward 15-90"},
		{course{role: stage.Prefill, serial: true}, nil, "prefill_bootstrap 0-10, ~prefill_forward 10-90, ~prefill_transfer 90-100"},
	} {
		c.course.call(10)
		c.course.begin(50)
		c.course.finish(90, c.reported)
		var got []string
		for _, span := range c.course.spans(100) {
			mark := map[bool]string{true: "~"}[span.Derived]
			got = append(got, fmt.Sprintf("%s%s %d-%d", mark, span.Stage, span.Offset, span.Offset+span.Duration))
		}
		if got := strings.Join(got, ", "); got != c.want {
			t.Errorf("%+v\n got %s\nwant %s", c.course, got, c.want)
		}
	}
}

func TestStagesStayInOrderWhateverAnEngineReports(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() time.Duration { return time.Duration(random.IntN(100)) }
	always := map[stage.Role][]stage.Stage{stage.Prefill: {stage.PrefillForward}, stage.Decode: {stage.DecodeTransfer, stage.DecodeForward}}
	for range 5000 {
		c := course{role: []stage.Role{stage.Prefill, stage.Decode, stage.Unified}[random.IntN(3)], answer: answer(random.IntN(2)), serial: random.IntN(2) == 0}
		reported := figures{}
		for _, s := range c.role.Stages() {
			if random.IntN(2) == 0 {
				reported[s] = some() - 10
			}
		}
		now := some()
		for _, happen := range []func(time.Duration){c.call, c.begin, func(at time.Duration) { c.finish(at, reported) }}[:random.IntN(4)] {
			happen(now)
			now += some()
		}
		spans := c.spans(now)
		var end time.Duration
		var stages []stage.Stage
		for _, span := range spans {
			if span.Offset < end || span.Duration < 0 || span.Offset+span.Duration > now || slices.Contains(stages, span.Stage) {
				t.Fatalf("%+v at %d gives %+v", c, now, spans)
			}
			end, stages = span.Offset+span.Duration, append(stages, span.Stage)
		}
		for _, s := range always[c.role] {
			if c.finished && !slices.Contains(stages, s) {
				t.Fatalf("%+v has no %s", c, s)
			}
		}
	}
}
