package cpu

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/baton-serving/baton/internal/backend/host"
)

const (
	cacheLine = 64
	// chunkBytes is the size of the mappings that small allocations share, so that
	// they too lie on huge pages.
	chunkBytes = 64 << 20
	// hugeAfter is how much an arena hands out before it asks for huge pages, which
	// would only slow the start of a tiny model.
	hugeAfter = 4 << 20
)

var errClosed = errors.New("the device is closed")

// arena hands out zeroed memory that the garbage collector neither scans nor
// counts towards its next cycle. All of it is freed at once.
type arena struct {
	mappings [][]byte
	spare    []byte
	used     int

	// lent is held for reading while another goroutine uses the memory.
	lent   sync.RWMutex
	closed bool
}

func (a *arena) allocate(size int) ([]byte, error) {
	if a.closed {
		return nil, errClosed
	}
	padded := roundUp(size, cacheLine)
	a.used += padded
	if padded > len(a.spare) {
		length, huge := max(padded, chunkBytes), true
		if a.used <= hugeAfter {
			length, huge = hugeAfter, false
		}
		mapping, err := host.Map(length, huge)
		if err != nil {
			return nil, err
		}
		a.mappings, a.spare = append(a.mappings, mapping), mapping
	}
	block := a.spare[:size:size]
	a.spare = a.spare[padded:]
	return block, nil
}

func (a *arena) close() (err error) {
	a.lent.Lock()
	defer a.lent.Unlock()
	for _, mapping := range a.mappings {
		err = errors.Join(err, host.Unmap(mapping))
	}
	a.mappings, a.spare, a.closed = nil, nil, true
	return err
}

// workspace is memory that an operation uses only while it runs. It grows to the
// largest need, and keeps nothing when it does.
type workspace struct{ mapping []byte }

func (w *workspace) reserve(size int) (_ []byte, err error) {
	if size > len(w.mapping) {
		if err := w.close(); err != nil {
			return nil, err
		}
		// The second half costs nothing until it is touched, and makes growth rare.
		if w.mapping, err = host.Map(2*size, size > hugeAfter); err != nil {
			return nil, err
		}
	}
	return w.mapping[:size], nil
}

func (w *workspace) close() error {
	if w.mapping == nil {
		return nil
	}
	mapping := w.mapping
	w.mapping = nil
	return host.Unmap(mapping)
}

// view reinterprets aligned memory.
func view[T float32 | uint16 | int16](memory []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(element)))
}

// bytesOf undoes view.
func bytesOf[T float32 | uint16](values []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(element)))
}

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }
func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
