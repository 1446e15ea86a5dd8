package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
)

// The commands in this file let one image, with no other program in it, be a whole cluster.

type etcdCmd struct {
	Host netip.Addr `default:"127.0.0.1" help:"IP address to listen on. Whoever reaches it can remove members."`
	Port uint16     `default:"2379" help:"Port to listen on; 0 is any free one."`
}

func (c *etcdCmd) Run(ctx context.Context, log *slog.Logger) error {
	server, err := embedded.Start(embedded.Config{Address: net.JoinHostPort(c.Host.String(), strconv.Itoa(int(c.Port)))})
	if err != nil {
		return err
	}
	defer server.Close()
	log.Info("etcd ready", "endpoint", server.Endpoint())
	<-ctx.Done()
	return nil
}

type probeCmd struct {
	URL     string        `arg:"" help:"Such as http://127.0.0.1:8000/ready."`
	Timeout time.Duration `default:"5s" help:"How long to wait for the answer."`
}

func (c *probeCmd) Run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return err
	}
	// A transport of its own ignores the proxy variables that a container may inherit.
	response, err := (&http.Client{Transport: &http.Transport{}}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 512))
		return fmt.Errorf("status %d: %q", response.StatusCode, strings.TrimSpace(string(reason)))
	}
	return nil
}

type secretCmd struct {
	File string `arg:"" help:"File for --cluster-secret-file. One that already holds a secret is kept."`
}

func (c *secretCmd) Run() error {
	if _, err := auth.ReadSecret("cluster-secret", "", c.File); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(c.File), ".secret-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = fmt.Fprintln(draft, rand.Text())
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	// A link appears whole and replaces nothing, so callers that race agree on one secret.
	if err := os.Link(draft.Name(), c.File); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
