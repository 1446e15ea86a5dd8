package hub

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Progress hears of the files that have to be downloaded, from several goroutines.
type Progress interface{ Update(FileProgress) }

// FileProgress is how far one file has come.
type FileProgress struct {
	Name        string
	Bytes, Size int64
	Done        bool // it is whole and checked
}

const (
	minShownSize = 1 << 20 // smaller files come too quickly to watch
	lineInterval = 5 * time.Second
)

// Display shows progress as bars on a terminal, and elsewhere as a line every few seconds.
type Display struct {
	out io.Writer

	mu       sync.Mutex
	terminal *mpb.Progress // started by the first bar
	bars     map[string]*mpb.Bar
	lastLine map[string]time.Time
}

// NewDisplay returns a display that writes nothing until something is downloaded.
func NewDisplay(out io.Writer) *Display {
	return &Display{out: out, bars: map[string]*mpb.Bar{}, lastLine: map[string]time.Time{}}
}

// Update implements Progress.
func (d *Display) Update(p FileProgress) {
	if p.Size < minShownSize {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if f, ok := d.out.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		d.updateBar(p)
	} else if p.Done {
		fmt.Fprintf(d.out, "downloaded %q (%.1f MB)\n", p.Name, float64(p.Size)/1e6)
	} else if time.Since(d.lastLine[p.Name]) >= lineInterval {
		d.lastLine[p.Name] = time.Now()
		fmt.Fprintf(d.out, "downloading %q: %.1f of %.1f MB\n", p.Name, float64(p.Bytes)/1e6, float64(p.Size)/1e6)
	}
}

func (d *Display) updateBar(p FileProgress) {
	if d.terminal == nil {
		d.terminal = mpb.New(mpb.WithOutput(d.out), mpb.WithWidth(40))
	}
	bar := d.bars[p.Name]
	if bar == nil {
		quoted := strconv.Quote(p.Name) // The name comes from the model, and may hold control characters.
		bar = d.terminal.AddBar(p.Size,
			mpb.PrependDecorators(decor.Name(quoted[1:len(quoted)-1], decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.CountersKiloByte("% .1f / % .1f")))
		d.bars[p.Name] = bar
	}
	bar.SetCurrent(p.Bytes)
}

// Close leaves the bars as they stand. Call it before writing anything else.
func (d *Display) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.terminal == nil {
		return
	}
	for _, bar := range d.bars {
		bar.Abort(false)
	}
	d.terminal.Wait()
	d.terminal = nil
	clear(d.bars)
}
