package attach

import (
	"testing"
	"time"
)

func TestWhenAnEngineCountsAsFrozen(t *testing.T) {
	const never = -1
	silent := pulse{answered: true}
	for name, c := range map[string]struct {
		at func(second int, probing bool) pulse
		// want is the second in which it is first frozen.
		want int
	}{
		"silent behind an open port":   {func(int, bool) pulse { return silent }, 20},
		"idle, and passes its probes":  {func(_ int, probing bool) pulse { return pulse{answered: true, worked: probing} }, never},
		"suspended":                    {func(int, bool) pulse { return pulse{} }, 2},
		"streams, but gives no gauges": {func(int, bool) pulse { return pulse{worked: true} }, never},
		"misses every other poll":      {func(s int, probing bool) pulse { return pulse{answered: s%2 == 0, worked: probing} }, never},
		"silent through a long prompt": {func(s int, _ bool) pulse {
			return pulse{answered: true, worked: s%70 == 0, promptSteps: 4}
		}, never},
		"freezes in a long prompt":            {func(int, bool) pulse { return pulse{answered: true, promptSteps: 4} }, 80},
		"is sent long prompts after it froze": {func(s int, _ bool) pulse { return pulse{answered: true, promptSteps: s} }, 20},
	} {
		h, got := health{timeout: 20 * time.Second}, never
		for second := 1; second < 500 && got == never; second++ {
			p := c.at(second, h.wantsProbe())
			p.elapsed = time.Second
			if h.take(p); h.frozen {
				got = second
			}
		}
		if got != c.want {
			t.Errorf("%s: frozen at %d s, want %d", name, got, c.want)
		}
	}
}

func TestOnlyWorkThawsAnEngine(t *testing.T) {
	h := health{timeout: time.Hour, frozen: true}
	if h.take(pulse{answered: true}); !h.frozen || !h.wantsProbe() {
		t.Error("an open port was enough")
	}
	if h.take(pulse{answered: true, worked: true}); h.frozen {
		t.Error("it is still frozen")
	}
}

func TestASilentPortGetsAThirdOfTheStallTimeout(t *testing.T) {
	for stall, want := range map[time.Duration]time.Duration{time.Second: 6 * time.Second, 5 * time.Minute: 100 * time.Second} {
		if got := mutePolls * pollTimeout(stall); got != want {
			t.Errorf("with %v it gets %v, want %v", stall, got, want)
		}
	}
}
