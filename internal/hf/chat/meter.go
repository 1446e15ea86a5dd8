package chat

import (
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
)

const (
	// maxItems bounds the lists that a template makes of a number or a string.
	maxItems = 500_000
	// maxSliced bounds a string that is sliced, which the engine does on a copy of four times the size.
	maxSliced = 8 << 20
	// maxRepeats bounds a variable that a string is multiplied by.
	maxRepeats = 1 << 16
	// maxMacroDepth is more than Python's stack allows, and far less than Go's.
	maxMacroDepth = 512
	// longestStep is the most that one step of a loop is charged, in case the process was frozen meanwhile.
	longestStep = 200 * time.Millisecond
)

// meter bounds the text and the time of one rendering. A template is the operator's, but the
// client chooses what it loops over and how deep it recurses. The engine has no limits of its
// own, so instrument puts calls of the meter into the template.
type meter struct {
	// written counts a macro's text again each time that it is passed on.
	written, mostText int
	spent, mostTime   time.Duration
	lastStep          time.Time
	depth             int
}

// newMeter allows for an input of so many bytes.
func newMeter(input int) *meter {
	return &meter{
		mostText: min(4<<20+8*input, 16<<20+input*3/2),
		mostTime: min(2*time.Second+time.Duration(input)*time.Microsecond, 10*time.Second),
		lastStep: time.Now(),
	}
}

func (m *meter) checkText(bytes int) error {
	if bytes > m.mostText {
		return fmt.Errorf("it makes more than %d bytes of text", m.mostText)
	}
	return nil
}

// print is what every output passes through.
func (m *meter) print(c call) (jinja.Value, error) {
	text := str(c.args[0])
	m.written += len(text)
	return jinja.NewString(text), m.checkText(m.written)
}

// assign is what the value of every variable passes through.
func (m *meter) assign(c call) (jinja.Value, error) {
	if v := c.args[0]; v.IsString() {
		return v, m.checkText(len(v.AsString()))
	}
	return c.args[0], nil
}

// step starts each turn of a loop and each macro, and ends each macro. Its argument is the change of depth.
func (m *meter) step(c call) (jinja.Value, error) {
	now := time.Now()
	m.spent, m.lastStep = m.spent+min(now.Sub(m.lastStep), longestStep), now
	switch m.depth += int(c.args[0].AsInt()); {
	case m.spent > m.mostTime:
		return jinja.None(), fmt.Errorf("it takes longer than %v", m.mostTime.Round(time.Second))
	case m.depth > maxMacroDepth:
		return jinja.None(), fmt.Errorf("its macros are nested more than %d deep", maxMacroDepth)
	}
	return jinja.NewString(""), nil
}

// shorter passes on anything but a string that is longer than its argument.
func shorter(c call) (jinja.Value, error) {
	v, most := c.args[0], c.args[1].AsInt()
	if v.IsString() && int64(len(v.AsString())) > most {
		return v, fmt.Errorf("it takes apart a string of %d bytes, and the limit is %d", len(v.AsString()), most)
	}
	return v, nil
}

// repeats passes on anything but a number that is too large to repeat a string by.
func repeats(c call) (jinja.Value, error) {
	if v := c.args[0]; v.IsInt() && v.AsInt() > maxRepeats {
		return v, fmt.Errorf("it repeats a string %d times, and the limit is %d", v.AsInt(), maxRepeats)
	}
	return c.args[0], nil
}

var errTooManyItems = fmt.Errorf("it makes a list of more than %d items", maxItems)

// boundedRange replaces the engine's range.
func boundedRange(c call) (jinja.Value, error) {
	var bounds []int64
	for _, arg := range c.args {
		switch {
		case arg.IsInt():
			bounds = append(bounds, arg.AsInt())
		case arg.IsFloat():
			bounds = append(bounds, int64(arg.AsFloat()))
		default:
			return jinja.None(), errors.New("range takes numbers")
		}
	}
	if len(bounds) == 1 {
		bounds = []int64{0, bounds[0]}
	}
	if len(bounds) == 2 {
		bounds = append(bounds, 1)
	}
	if len(bounds) != 3 || bounds[2] == 0 {
		return jinja.None(), errors.New("range takes up to three numbers, of which the third is not 0")
	}
	var items []jinja.Value
	for i, stop, step := bounds[0], bounds[1], bounds[2]; step > 0 && i < stop || step < 0 && i > stop; i += step {
		if len(items) == maxItems {
			return jinja.None(), errTooManyItems
		}
		items = append(items, jinja.NewInt(i))
	}
	return jinja.NewList(items), nil
}
