package attachbench

import (
	"math"
	"testing"
)

func runSearch(guess float64, attainment func(rate float64) float64) (runs trials) {
	for rate := runs.next(guess); rate > 0; rate = runs.next(guess) {
		runs = append(runs, trial{rate, max(hopeless, min(1, attainment(rate)))})
	}
	return runs
}

func TestTheSearchFindsTheGoodputInFewRuns(t *testing.T) {
	const goodput = 50
	attainment := func(rate float64) float64 { return 0.9 - 0.5*(rate/goodput-1) }
	for guess, most := range map[float64]int{48: 2, 53: 2, 40: 5, 65: 6, 25: 8, 100: 8} {
		runs := runSearch(guess, attainment)
		if got := runs.goodput(); math.Abs(got-goodput) > 0.01 || len(runs) > most {
			t.Errorf("from %v: %v after %v", guess, got, runs)
		}
		if does, known := runs.reaches(2 * goodput); does || !known {
			t.Errorf("from %v: twice the goodput is not ruled out by %v", guess, runs)
		}
	}
}

func TestTheSearchEndsIfNoRatePasses(t *testing.T) {
	if runs := runSearch(1, func(float64) float64 { return 0 }); runs.goodput() != 0 || len(runs) > 5 {
		t.Error(runs)
	}
}
