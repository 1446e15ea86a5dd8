package clock

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestEventsRunByTimeAndThenInTheOrderOfScheduling(t *testing.T) {
	var c Virtual
	var got []string
	note := func(name string) func() {
		return func() { got = append(got, fmt.Sprint(name, " ", c.Now())) }
	}
	c.At(2*time.Second, note("first of two"))
	c.At(time.Second, func() {
		c.After(time.Second, note("second of two"))
		c.At(0, note("past"))
	})
	for c.Advance() {
	}
	if want := []string{"past 1s", "first of two 2s", "second of two 2s"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
