package bench

import (
	"os"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// ShowProgress draws a bar on out, if that is a terminal. ended suits [Config.Ended], and
// finish removes the bar.
func ShowProgress(out *os.File, requests int) (ended, finish func()) {
	if !term.IsTerminal(int(out.Fd())) {
		return nil, func() {}
	}
	display := mpb.New(mpb.WithOutput(out), mpb.WithWidth(48))
	bar := display.AddBar(int64(requests), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.CountersNoUnit("%d / %d requests")),
		mpb.AppendDecorators(decor.Elapsed(decor.ET_STYLE_MMSS)))
	return bar.Increment, func() {
		bar.Abort(true)
		display.Wait()
	}
}
