package main

import (
	"context"
	"os"

	"github.com/baton-serving/baton/internal/cli/doctor"
)

type doctorCmd struct {
	Worker workerFlags `embed:""`
}

func (c *doctorCmd) Run(ctx context.Context) error {
	return doctor.Run(ctx, os.Stdout, c.Worker.config())
}
