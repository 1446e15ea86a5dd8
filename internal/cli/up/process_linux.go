package up

import "syscall"

// childAttributes keep the terminal's Ctrl-C from the child, which is stopped in its turn.
// The parent-death signal also ends a child that is too stuck to notice by itself.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
