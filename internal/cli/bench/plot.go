package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The drawing area of a plot, in the units of the page's SVG.
const plotWidth, plotHeight = 420.0, 200.0

// maxMarks keeps the page small for a long trace.
const maxMarks = 2000

type plot struct {
	Title, XLabel string
	XTicks        []tick
	YTicks        []tick
	// Line is the points of a polyline.
	Line string
	Dots []dot
	// LimitX and LimitY place the SLO's line; 0 is none.
	LimitX, LimitY float64
}

type tick struct {
	At    float64
	Label string
}

type dot struct {
	X, Y   float64
	Missed bool
}

// axis maps [0, end] to a length, with ticks at round numbers.
type axis struct{ end, step, length float64 }

func newAxis(highest, length float64) axis {
	rough := max(highest, 1e-6) / 5
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step*factor >= rough {
			step *= factor
			break
		}
	}
	return axis{end: step * max(1, math.Ceil(highest/step)), step: step, length: length}
}

func (a axis) at(value float64) float64 { return math.Round(10*a.length*value/a.end) / 10 }

// limit leaves out a limit that is off the axis.
func (a axis) limit(value float64) float64 {
	if value > a.end {
		return 0
	}
	return a.at(value)
}

func (a axis) ticks(label func(float64) string) (ticks []tick) {
	for i := 0.0; i*a.step < a.end+a.step/2; i++ {
		ticks = append(ticks, tick{a.at(i * a.step), label(i * a.step)})
	}
	return ticks
}

func (a axis) timeLabel(seconds float64) string {
	if a.end < 1 {
		return strconv.FormatFloat(seconds*1e3, 'g', 4, 64) + " ms"
	}
	return strconv.FormatFloat(seconds, 'g', 5, 64) + " s"
}

// shareWithin plots the share of the values that are at or under each time.
func shareWithin(title string, values []float64, limit float64) plot {
	slices.Sort(values)
	x, y := newAxis(values[len(values)-1], plotWidth), newAxis(1, plotHeight)
	var line strings.Builder
	stride := 1 + len(values)/maxMarks
	for i := (len(values) - 1) % stride; i < len(values); i += stride {
		below, upTo := float64(max(0, i+1-stride))/float64(len(values)), float64(i+1)/float64(len(values))
		fmt.Fprintf(&line, "%v,%v %[1]v,%[3]v ", x.at(values[i]), y.at(below), y.at(upTo))
	}
	return plot{
		Title: title, XLabel: "share of requests within each time", Line: line.String(), LimitX: x.limit(limit),
		XTicks: x.ticks(x.timeLabel), YTicks: y.ticks(func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }),
	}
}

// overTime plots a latency against when each request was sent.
func (r *Report) overTime(title string, values func(*sample) []float64, highest, limit float64) plot {
	x, y := newAxis(r.DurationSeconds, plotWidth), newAxis(highest, plotHeight)
	p := plot{
		Title: title, XLabel: "time sent; red missed the SLO, or on the axis did not complete",
		XTicks: x.ticks(x.timeLabel), YTicks: y.ticks(y.timeLabel), LimitY: y.limit(limit),
	}
	for i := 0; i < len(r.samples); i += 1 + len(r.samples)/maxMarks {
		s, heights := r.samples[i], []float64{0}
		if s.problem == "" {
			heights = values(s)
		}
		for _, height := range heights {
			p.Dots = append(p.Dots, dot{x.at(s.sent.Seconds()), y.at(height), !s.meets(r.slo)})
		}
	}
	return p
}
