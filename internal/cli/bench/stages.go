package bench

import (
	"github.com/baton-serving/baton/internal/observe/stage"
)

// stagesOf breaks the requests down by stage, in the pipeline's order. A stage that a
// request entered twice counts once, with the sum of its times.
func stagesOf(samples []*sample) []Stage {
	stages := []Stage{}
	for _, role := range []stage.Role{stage.Router, stage.Prefill, stage.Decode, stage.Unified} {
		for _, name := range role.Stages() {
			var starts, seconds []float64
			for _, s := range samples {
				if start, total, entered := s.timeIn(role, name); entered {
					starts, seconds = append(starts, start), append(seconds, total)
				}
			}
			if len(seconds) > 0 {
				stages = append(stages, Stage{Role: string(role), Stage: string(name), Seconds: distribute(seconds), start: distribute(starts).Mean})
			}
		}
	}
	return stages
}

func (s *sample) timeIn(role stage.Role, name stage.Stage) (start, total float64, entered bool) {
	if s.timings == nil {
		return 0, 0, false
	}
	for _, span := range s.timings.Stages {
		if span.Role == string(role) && span.Stage == string(name) {
			if !entered {
				start, entered = span.StartSeconds, true
			}
			total += span.Seconds
		}
	}
	return start, total, entered
}
