package tenant

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
)

const maxFileBytes = 16 << 20

// watchedFile is a file whose contents are put in force whenever they change. Contents are
// compared, because a modification time and a size can both stay the same, and the path is
// opened anew each time, because editors and Kubernetes replace the file behind it.
type watchedFile struct {
	flag, path string
	// apply puts contents in force, or changes nothing.
	apply func([]byte) error
	// isStream marks a pipe, which can be read only once.
	isStream bool

	// handled is what was last put in force or refused, and latest what was last read.
	handled, latest reading
	// refused is set while the settings in force are not those of the file.
	refused atomic.Bool
}

type reading struct {
	contents []byte
	err      error
}

func (r reading) equal(other reading) bool {
	return bytes.Equal(r.contents, other.contents) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

func read(path string) reading {
	file, err := os.Open(path)
	if err != nil {
		return reading{err: err}
	}
	defer file.Close()
	contents, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(contents) > maxFileBytes {
		return reading{err: fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)}
	}
	return reading{contents, err}
}

func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

// load reads the file for the first time.
func (f *watchedFile) load() error {
	f.isStream = isStream(f.path)
	f.latest = read(f.path)
	return f.handleLatest()
}

func (f *watchedFile) handleLatest() error {
	f.handled = f.latest
	if f.latest.err != nil {
		return fmt.Errorf("--%s: %w", f.flag, f.latest.err)
	}
	if err := f.apply(f.latest.contents); err != nil {
		return fmt.Errorf("--%s: %s: %w", f.flag, f.path, err)
	}
	return nil
}

// poll acts on a change once two polls in a row have seen it. Half of a file that is still
// being written may well be valid, with teams missing or a key cut short.
func (f *watchedFile) poll(log *slog.Logger) {
	if f.isStream {
		return
	}
	previous := f.latest
	if isStream(f.path) { // opening it could block for ever
		f.latest = reading{err: errors.New(f.path + " is no longer a regular file")}
	} else {
		f.latest = read(f.path)
	}
	if !f.latest.equal(previous) || f.latest.equal(f.handled) {
		return
	}
	err := f.handleLatest()
	f.refused.Store(err != nil)
	if err != nil {
		log.Error("a changed file was refused, and its old settings stay in force", "error", err)
	} else {
		log.Info("file reloaded", "flag", "--"+f.flag, "file", f.path)
	}
}
