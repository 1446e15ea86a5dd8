package scheduler

import (
	"testing"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// BenchmarkLongPrompt is what one 126,000-token request costs a simulation.
func BenchmarkLongPrompt(b *testing.B) {
	const length, pageSize = 126_000, 256
	s := New(Config{PageSize: pageSize, Groups: []kvcache.Group{{Pages: 450_000 / pageSize}}, StepTokens: 8192, MaxRunning: 256, MaxQueued: 1})
	hashes, next := make([]uint64, length/pageSize), uint64(0)
	b.ReportAllocs()
	for b.Loop() {
		for i := range hashes {
			hashes[i], next = next, next+1
		}
		if err := s.Add(&Sequence{Key: kvcache.Key{Hashes: hashes}, Length: length, MaxLength: length + 1}); err != nil {
			b.Fatal(err)
		}
		for batch := s.Schedule(); batch != nil; batch = s.Schedule() {
			s.Finish(batch)
		}
	}
}

// BenchmarkDecodeStep schedules 256 running sequences in front of 1,000 that wait.
func BenchmarkDecodeStep(b *testing.B) {
	var s *Scheduler
	b.ReportAllocs()
	for b.Loop() {
		if s == nil || s.Load().Waiting < 1000 {
			s = New(Config{PageSize: 16, Groups: []kvcache.Group{{Pages: 1 << 17}}, StepTokens: 8192, MaxRunning: 256, MaxQueued: 2000})
			for range 1256 {
				if err := s.Add(&Sequence{Length: 16, MaxLength: 4096}); err != nil {
					b.Fatal(err)
				}
			}
		}
		s.Finish(s.Schedule())
	}
}
