package up

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"
)

const (
	firstRestartDelay = 100 * time.Millisecond
	maxRestartDelay   = 5 * time.Second
	// A process that lived for steadyAfter is not in a crash loop.
	steadyAfter = 10 * time.Second
)

// supervise keeps a process running while ctx lasts, and asks it to exit when stop ends.
// started waits until a process has finished starting up, or has exited before that.
func (c *cluster) supervise(ctx, stop context.Context, command *Command, started func(*process) bool) {
	delay := firstRestartDelay
	for {
		born := time.Now()
		p, err := c.spawn(stop, *command)
		if err != nil {
			c.fail(fmt.Errorf("start %s: %w", command.Name, err))
			return
		}
		c.names.Store(p.pid, command.Name)
		wasUp := started(p)
		<-p.exited
		c.names.Delete(p.pid)
		if ctx.Err() != nil {
			return
		}
		// A process that cannot start would fail the same way again, unless the cluster has been
		// seen to work and the cause is outside it: a signal, or an engine that came back wrong.
		causeIsOutside := p.stoppedFromOutside() || command.Attached
		if !wasUp && (!c.ready.Load() || !causeIsOutside) {
			c.fail(fmt.Errorf("%s failed to start: %s", command.Name, p.reason()))
			return
		}
		if time.Since(born) > steadyAfter {
			delay = firstRestartDelay
		}
		c.Log.Warn("replacing a process that exited", "process", command.Name, "pid", p.pid, "reason", p.reason())
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		delay = min(2*delay, maxRestartDelay)
	}
}

func (c *cluster) superviseWorker(ctx, stop context.Context, command Command) {
	c.supervise(ctx, stop, &command, c.joined)
}

// superviseRouter sends the first router's addresses to listening, and gives its ports to
// its replacements, since clients know no others.
func (c *cluster) superviseRouter(ctx, stop context.Context, listening chan<- status) {
	command, first := c.Router, true
	c.supervise(ctx, stop, &command, func(p *process) bool {
		addresses, ok := <-p.listening
		if ok && first {
			first = false
			command.Args = slices.Concat(command.Args, []string{"--port=" + port(addresses.URL)})
			if cmp.Or(addresses.AdminURL, addresses.URL) != addresses.URL {
				command.Args = append(command.Args, "--admin-port="+port(addresses.AdminURL))
			}
			listening <- addresses
		}
		return ok
	})
}

func port(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "0"
	}
	return parsed.Port()
}
