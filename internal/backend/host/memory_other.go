//go:build !darwin

package host

import "os"

// AvailableMemory is how many more bytes this process can use without swapping or
// reaching a cgroup's limit.
func AvailableMemory() (int64, error) { return linuxMemory(os.DirFS("/")) }
