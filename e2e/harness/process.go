package harness

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a running baton command.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Start runs baton with extra environment variables. The output is shown if the test fails.
func Start(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	return StartBinary(t, "", env, args...)
}

// StartBinary is Start for the baton at a path. An empty path means the one under test.
func StartBinary(t testing.TB, binary string, env []string, args ...string) *Process {
	t.Helper()
	dependOnSources()
	p := &Process{t: t, cmd: exec.Command(cmp.Or(binary, Binary()), args...), exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BATON_") })
	p.cmd.Env = append(inherited, env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.WaitDelay = time.Second
	// A process started with --supervised exits when this closes, even if the test crashes.
	_, err := p.cmd.StdinPipe()
	check(t, err)
	check(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Wait below reports the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); strings.Contains(output, "WARNING: DATA RACE") || strings.Contains(output, "\ngoroutine ") {
			t.Errorf("baton %s crashed or raced:\n%s", args[0], output[:min(len(output), 20000)])
		} else if t.Failed() {
			t.Logf("baton %s\n%s", strings.Join(args, " "), output[max(0, len(output)-4000):])
		}
	})
	return p
}

// Run runs baton to its end, and returns its exit status and all that it printed.
func Run(t testing.TB, env []string, args ...string) (status int, output string) {
	t.Helper()
	return RunBinary(t, "", env, args...)
}

// RunBinary is Run for the baton at a path. An empty path means the one under test.
func RunBinary(t testing.TB, binary string, env []string, args ...string) (status int, output string) {
	t.Helper()
	p := StartBinary(t, binary, env, args...)
	return p.Wait(), p.Output()
}

// PID is the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout is what the process has written there so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Output is its standard error, followed by its standard output.
func (p *Process) Output() string { return p.stderr.String() + p.Stdout() }

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Freeze returns when SIGSTOP has stopped every thread, which may be well after it was sent.
func (p *Process) Freeze() (thaw func()) {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(p.PID(), &status, syscall.WUNTRACED, nil); err != nil || status.Exited() || status.Signaled() {
		p.t.Fatalf("baton %s did not stop: status %#x, error %v", p.cmd.Args[1], status, err)
	}
	return func() { p.Signal(syscall.SIGCONT) }
}

// Kill ends the process with SIGKILL and waits for that.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM, and fails the test unless the process then exits with status 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if status := p.Wait(); status != 0 {
		p.t.Errorf("baton %s exited with %d after SIGTERM", p.cmd.Args[1], status)
	}
}

// Wait returns the exit status, which is -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("baton %s is still running after %v", p.cmd.Args[1], Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// await is Await for a condition that needs the process alive.
func (p *Process) await(what string, holds func() bool) {
	p.t.Helper()
	Await(p.t, what, func() bool {
		if p.Exited() {
			p.t.Fatalf("baton %s exited before %s", p.cmd.Args[1], what)
		}
		return holds()
	})
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
