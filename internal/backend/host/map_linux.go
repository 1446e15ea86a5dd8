package host

import "golang.org/x/sys/unix"

// adviseHugePages spares a decode step a TLB miss for every 4 KiB of weights.
// Where the kernel declines, small pages serve as well.
func adviseHugePages(mapping []byte) { _ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) }
