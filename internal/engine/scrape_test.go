package engine

import (
	"fmt"
	"testing"
)

// Stats is all that a scrape of a worker asks of its engine.
func BenchmarkStatsForAScrape(b *testing.B) {
	for _, queued := range []int{10, 10_000} {
		b.Run(fmt.Sprint("queued=", queued), func(b *testing.B) {
			e := setup{queued: queued}.build(b)
			for i := range queued {
				must(e.Generate(Request{Attempt: greedy(prompt(uint64(i), 40), 2)}))
			}
			b.ReportAllocs()
			for b.Loop() {
				if e.Stats().Waiting != queued {
					b.Fatal("the requests are not queued")
				}
			}
		})
	}
}
