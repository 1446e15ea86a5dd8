package main

import (
	"context"
	"fmt"
	"os"

	"github.com/baton-serving/baton/internal/hf/hub"
)

type pullCmd struct {
	Model     string `arg:"" help:"A hub id, or id@revision."`
	NoWeights bool   `help:"Fetch only the config and the tokenizer, which is enough for --load-format dummy."`
}

// Run prints the model's folder, alone on standard output so that scripts can use it.
func (c *pullCmd) Run(ctx context.Context) error {
	display := hub.NewDisplay(os.Stderr)
	cfg := hub.FromEnv(os.Getenv)
	cfg.NoWeights, cfg.Progress = c.NoWeights, display
	dir, err := hub.Resolve(ctx, cfg, c.Model)
	display.Close()
	if err != nil {
		return err
	}
	_, err = fmt.Println(dir)
	return err
}
