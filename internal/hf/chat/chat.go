// Package chat renders a model's Jinja chat template as transformers does.
package chat

import (
	"encoding/json"
	"errors"
	"time"
)

type Template struct{}
type Request struct {
	Messages, Tools, Kwargs                   json.RawMessage
	AddGenerationPrompt, ContinueFinalMessage bool
	Now                                       time.Time
}

func (t *Template) Render(r Request) (string, error) { return "", errors.ErrUnsupported }
func (t *Template) Source() string                   { return "" }
