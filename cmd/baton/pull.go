package main

import (
	"context"
	"fmt"
	"os"

	"github.com/baton-serving/baton/internal/hf/hub"
)

type pullCmd struct {
	Model     string `arg:"" help:"A hub id, or id@revision."`
	Revision  string `placeholder:"REVISION" help:"Branch, tag or commit."`
	NoWeights bool   `help:"Fetch only the config and the tokenizer, which is enough for --load-format dummy."`
}

// Run prints the model's folder, alone on standard output so that scripts can use it.
func (c *pullCmd) Run(ctx context.Context) error {
	model, err := hub.AtRevision(c.Model, c.Revision)
	if err != nil {
		return err
	}
	display := hub.NewDisplay(os.Stderr)
	cfg := hub.FromEnv(os.Getenv)
	cfg.NoWeights, cfg.Progress = c.NoWeights, display
	dir, err := hub.Resolve(ctx, cfg, model)
	display.Close()
	if err != nil {
		return err
	}
	_, err = fmt.Println(dir)
	return err
}
