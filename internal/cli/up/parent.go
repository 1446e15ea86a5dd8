package up

import (
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// status is a line that a child writes to its standard output.
type status struct {
	URL      string `json:"url,omitempty"`
	AdminURL string `json:"admin_url,omitempty"`
	Error    string `json:"error,omitempty"`
}

// Parent is a child's link to the process that launched it. On a nil Parent the methods
// do nothing.
type Parent struct {
	reports *json.Encoder
}

// Attach makes this process exit as soon as its parent is gone, however that went: the
// kernel then closes the pipe on standard input.
func Attach() *Parent {
	// Children log to the terminal from outside its foreground process group.
	signal.Ignore(syscall.SIGTTOU)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	return &Parent{reports: json.NewEncoder(os.Stdout)}
}

// Listening reports a router's addresses.
func (p *Parent) Listening(url, adminURL string) { p.report(status{URL: url, AdminURL: adminURL}) }

// Failed reports why this process is about to exit.
func (p *Parent) Failed(err error) { p.report(status{Error: err.Error()}) }

func (p *Parent) report(s status) {
	if p != nil {
		_ = p.reports.Encode(s) // fails only when the parent is gone
	}
}
