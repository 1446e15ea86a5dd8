// Command baton serves language models with prefill and decode on separate workers.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

// cli is the command line. A command's Run method may take a context.Context, which ends
// on SIGINT or SIGTERM, a *slog.Logger and the *kong.Context.
type cli struct {
	Log logFlags `embed:"" group:"Logging"`

	Version    versionCmd    `cmd:"" help:"Print the version."`
	Completion completionCmd `cmd:"" help:"Print a completion script for bash, zsh or fish."`
}

func main() {
	var root cli
	parser := newParser(&root)
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "baton: %v\nRun with --help for usage.\n", err)
		os.Exit(2)
	}
	log := root.Log.logger(os.Stderr)
	command.BindTo(signalContext(), (*context.Context)(nil))
	if err := command.Run(log); err != nil {
		if root.Log.Format == "json" {
			log.Error("exiting", "error", err)
		} else {
			fmt.Fprintf(os.Stderr, "baton: %v\n", err)
		}
		os.Exit(1)
	}
}

func newParser(root *cli) *kong.Kong {
	dropServiceLinks()
	return kong.Must(root,
		kong.Name("baton"),
		kong.Description("Serve language models with prefill and decode on separate workers."),
		kong.DefaultEnvars("BATON"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
	)
}

// signalContext ends at the first SIGINT or SIGTERM. After that Ctrl-C kills the process,
// while a repeated SIGTERM, which supervisors do send, leaves a drain alone.
func signalContext() context.Context {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt) })
	return ctx
}
