package jinja

import (
	"strings"
	"time"
)

const (
	// maxItems bounds each list.
	maxItems = 500_000
	// maxDepth bounds calls of macros, and the nesting of values. It is more than Python's stack
	// allows, and far less than Go's.
	maxDepth = 512
	// itemBytes is what a place in a list costs.
	itemBytes = 16
	// workPerReading is how much is done between readings of the clock. A unit is some tens of nanoseconds.
	workPerReading = 1024
	// longestReading is the most that is charged for one reading, in case the process was frozen meanwhile.
	longestReading = 200 * time.Millisecond
)

// Limits bound a rendering. A template is the operator's, but the client chooses what it loops
// over, how deep it recurses, and the arguments of its filters.
type Limits struct {
	// Text is the most bytes that it may write, and the most that one string may have.
	Text int
	Time time.Duration
	// Spent, unless nil, sums the time of several renderings, which then share the limit.
	Spent *time.Duration
}

// meter holds a rendering to its limits. Whatever can be much larger than its operands is checked
// before it is made.
type meter struct {
	limits Limits
	// written counts a macro's text again each time that it is passed on.
	written int
	// made counts the bytes of the results since the variables were last measured.
	made        int
	depth       int
	work        int // since the last reading
	lastReading time.Time
}

func newMeter(limits Limits) meter {
	if limits.Spent == nil {
		limits.Spent = new(time.Duration)
	}
	return meter{limits: limits, lastReading: time.Now()}
}

func (m *meter) spend(work int) {
	if m.work += work; m.work >= workPerReading {
		m.readClock()
	}
}

func (m *meter) readClock() {
	now := time.Now()
	*m.limits.Spent += min(now.Sub(m.lastReading), longestReading)
	m.work, m.lastReading = 0, now
	if *m.limits.Spent > m.limits.Time {
		fail("it takes longer than %v", m.limits.Time.Round(time.Second/10))
	}
}

// read charges for the time that it takes to go through a value.
func (m *meter) read(v Value) { m.spend(1 + weight(v)/64) }

// charge counts a result, and returns it.
func (m *meter) charge(v Value) Value {
	if s, ok := asString(v); ok {
		m.checkText(len(s))
	}
	m.made += weight(v)
	m.read(v)
	return v
}

func (m *meter) descend() {
	m.spend(1)
	if m.depth++; m.depth > maxDepth {
		fail("its macros or values are nested more than %d deep", maxDepth)
	}
}

func (m *meter) ascend() { m.depth-- }

func (m *meter) checkText(bytes int) {
	if bytes > m.limits.Text {
		fail("it makes more than %d bytes of text", m.limits.Text)
	}
}

func checkItems(n int) {
	if n > maxItems {
		fail("it makes a list of more than %d items", maxItems)
	}
}

func (m *meter) repeat(s string, times int) string {
	times = min(max(times, 0), m.limits.Text+1)
	m.checkText(len(s) * times)
	return strings.Repeat(s, times)
}

// builder makes a string within the limit.
type builder struct {
	*run
	text strings.Builder
}

func (b *builder) add(parts ...string) {
	for _, part := range parts {
		b.checkText(b.text.Len() + len(part))
		b.text.WriteString(part)
	}
}

func (b *builder) String() string { return b.text.String() }
