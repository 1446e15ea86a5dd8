package host

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// AvailableMemory is how many more bytes this process can use without swapping.
func AvailableMemory() (int64, error) {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return 0, fmt.Errorf("read hw.memsize: %w", err)
	}
	// This is the free percentage that memory_pressure(1) prints.
	percent, err := unix.SysctlUint32("kern.memorystatus_level")
	if err != nil {
		percent = 50
	}
	return int64(total / 100 * uint64(percent)), nil
}
