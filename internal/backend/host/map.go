package host

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Map returns zeroed memory outside the Go heap, on huge pages if asked and able.
// It takes up no room until it is touched.
func Map(size int, huge bool) ([]byte, error) {
	mapping, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("allocate %d MiB: %w", size>>20, err)
	}
	if huge {
		adviseHugePages(mapping)
	}
	return mapping, nil
}

// Unmap frees what Map returned.
func Unmap(mapping []byte) error { return unix.Munmap(mapping) }
