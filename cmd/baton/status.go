package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/observe/diagnosis"
)

type statusCmd struct {
	URL          string        `default:"http://127.0.0.1:8000" help:"The router; its --admin-port if it has one."`
	Metrics      []string      `placeholder:"FILE|URL" sep:"none" help:"Read a Baton, SGLang or vLLM metrics page instead (- is standard input). Repeat it for each process of a cluster."`
	AdminKey     string        `help:"The router's admin key."`
	AdminKeyFile string        `placeholder:"FILE" help:"Read the admin key from a file: the first, if it has several."`
	Watch        bool          `short:"w" help:"Refresh until interrupted."`
	Interval     time.Duration `default:"2s" help:"Time between refreshes."`
	JSON         bool          `help:"Print JSON; with --watch, one object to a line."`
}

func (c *statusCmd) Validate() error {
	if c.Interval <= 0 {
		return errors.New("--interval must be above 0")
	}
	return nil
}

func (c *statusCmd) Run(ctx context.Context) error {
	key, err := c.key()
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		report, err := c.read(ctx, key)
		switch {
		case err == nil:
			err = c.print(report)
		case !first && ctx.Err() == nil:
			// A watch outlasts a restart of what it watches.
			_, err = fmt.Fprintf(os.Stderr, "baton: %v\n", err)
		case !first:
			return nil
		}
		if err != nil || !c.Watch {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(c.Interval):
		}
		// It outlasts a rotation too. A pipe cannot be read twice.
		if info, err := os.Stat(c.AdminKeyFile); err == nil && info.Mode().IsRegular() {
			rotated, _ := c.key()
			key = cmp.Or(rotated, key)
		}
	}
}

func (c *statusCmd) key() (string, error) {
	if c.AdminKey != "" || c.AdminKeyFile == "" {
		return auth.ReadSecret("admin-key", c.AdminKey, c.AdminKeyFile)
	}
	file, err := os.ReadFile(c.AdminKeyFile)
	if err != nil {
		return "", fmt.Errorf("--admin-key-file: %w", err)
	}
	keys, err := auth.ParseKeys(file)
	if err != nil {
		return "", fmt.Errorf("--admin-key-file: %s: %w", c.AdminKeyFile, err)
	}
	return keys[0], nil
}

func (c *statusCmd) read(ctx context.Context, key string) (diagnosis.Report, error) {
	if len(c.Metrics) > 0 {
		return diagnosis.ReadPages(ctx, c.Metrics, os.Stdin)
	}
	return diagnosis.AskRouter(ctx, c.URL, key)
}

func (c *statusCmd) print(report diagnosis.Report) error {
	if c.JSON {
		encoder := json.NewEncoder(os.Stdout)
		if !c.Watch {
			encoder.SetIndent("", "  ")
		}
		return encoder.Encode(report)
	}
	var screen bytes.Buffer
	if c.Watch && term.IsTerminal(int(os.Stdout.Fd())) {
		screen.WriteString("\x1b[H\x1b[2J")
	} else if c.Watch {
		screen.WriteString("\n")
	}
	if err := report.WriteText(&screen); err != nil {
		return err
	}
	_, err := screen.WriteTo(os.Stdout)
	return err
}
