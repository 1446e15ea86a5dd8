package placement

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestFitLearnsCostsAndFollowsAChangeOfSpeed(t *testing.T) {
	truth := prefillCosts{step: 0.02, token: 1e-3, pair: 2e-7}
	random := rand.New(rand.NewPCG(1, 1))
	f, now := newPrefillModel(workerSpeedSteps), 0.0
	run := func(steps int, slowness float64) {
		for range steps {
			from := random.IntN(4000)
			sizes := prefillBetween(from, from+1+random.IntN(512), 512)
			seconds := truth.seconds(sizes) * slowness * math.Exp(0.05*random.NormFloat64())
			now += seconds
			f.learn(now, sizes, seconds)
		}
	}
	check := func(when string, slowness float64) {
		for _, sizes := range []prefillSize{prefillBetween(0, 30, 512), prefillBetween(0, 500, 512), prefillBetween(7000, 8000, 512)} {
			if ratio := f.costs().seconds(sizes) / truth.seconds(sizes) / slowness; math.Abs(ratio-1) > 0.12 {
				t.Errorf("%s: %v is predicted at %.2f of its cost", when, sizes, ratio)
			}
		}
	}
	run(40, 1)
	check("from cold", 1)
	run(200, 1)
	run(10, 3)
	check("ten steps after slowing", 3)
	now += 10
	run(1, 1)
	check("one step after a pause", 1)
}

func TestFitOfEqualStepsScalesWithTokens(t *testing.T) {
	f := newPrefillModel(workerSpeedSteps)
	for i := range 100 {
		f.learn(float64(i), prefillBetween(0, 100, 512), 0.1)
	}
	if got := f.costs().seconds(prefillBetween(0, 400, 512)); math.Abs(got-0.4) > 0.01 {
		t.Errorf("400 tokens take %v s, want 0.4", got)
	}
}

func TestLengthsGiveTheChanceOfEnding(t *testing.T) {
	l := newAnswerLengths()
	for i := range 4000 {
		l.add(100 + i*7%400)
	}
	for _, c := range []struct{ reached, length, want float64 }{{1, 90, 0}, {1, 300, 0.5}, {300, 400, 0.5}, {300, 600, 1}, {300, 200, 0}} {
		if got := l.endsBefore(c.reached, c.length); math.Abs(got-c.want) > 0.03 {
			t.Errorf("%+v: got %.2f", c, got)
		}
	}
}
