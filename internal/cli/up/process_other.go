//go:build !linux

package up

import "syscall"

// childAttributes keep the terminal's Ctrl-C from the child, which is stopped in its turn.
// A stopped child cannot notice its parent's death, but is then alone in an orphaned
// process group, to which the kernel sends SIGHUP.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
