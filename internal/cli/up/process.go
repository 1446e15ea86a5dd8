package up

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
)

// process is a running child.
type process struct {
	pid int
	// listening yields a router's addresses, and is closed when the process exits.
	listening chan status
	// exited is closed once state and message are set.
	exited  chan struct{}
	state   *os.ProcessState
	message string
}

// spawn starts a child, which gets SIGTERM when stop ends.
func (c *cluster) spawn(stop context.Context, command Command) (*process, error) {
	cmd := exec.CommandContext(stop, c.Executable, slices.Concat(command.Args, []string{"--supervised=" + command.Name})...)
	cmd.Env = slices.Concat(command.Env, []string{"BATON_ETCD=" + c.etcd, "BATON_CLUSTER_SECRET=" + c.Secret})
	cmd.Stderr = c.Stderr
	cmd.SysProcAttr = childAttributes()
	cmd.WaitDelay = c.StopTimeout
	cmd.Cancel = func() error {
		defer cmd.Process.Signal(syscall.SIGCONT) //nolint:errcheck // a stopped process cannot act on SIGTERM
		return cmd.Process.Signal(syscall.SIGTERM)
	}
	// Nothing is written to this pipe. The child watches for its end.
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	reports, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}

	p := &process{listening: make(chan status, 1), exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that forked ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.read(reports)
			_ = cmd.Wait() // ProcessState says it all
			p.state = cmd.ProcessState
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.pid = cmd.Process.Pid
	return p, nil
}

func (p *process) read(reports io.Reader) {
	defer close(p.listening)
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		var s status
		if json.Unmarshal(lines.Bytes(), &s) != nil {
			continue // a native library may print here
		}
		p.message = cmp.Or(s.Error, p.message)
		if s.URL != "" {
			p.listening <- s
		}
	}
	_, _ = io.Copy(io.Discard, reports)
}

func (p *process) reason() string { return cmp.Or(p.message, p.state.String()) }

// stoppedFromOutside reports that the process was killed, or exited cleanly as it does on SIGTERM.
func (p *process) stoppedFromOutside() bool { return p.state.Success() || !p.state.Exited() }
