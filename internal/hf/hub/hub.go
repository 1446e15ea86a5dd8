// Package hub downloads models into the standard Hugging Face cache.
package hub

import (
	"context"
	"errors"
	"io"
)

type Config struct {
	NoWeights bool
	Progress  Progress
}
type Progress interface{}
type Display struct{}

func FromEnv(getenv func(string) string) Config { return Config{} }
func NewDisplay(w io.Writer) *Display           { return &Display{} }
func (d *Display) Close()                       {}
func Resolve(ctx context.Context, cfg Config, model string) (string, error) {
	return "", errors.ErrUnsupported
}
