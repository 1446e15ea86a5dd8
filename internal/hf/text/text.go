// Package text bundles a model's tokenizer, chat template and generation defaults.
package text

import (
	"errors"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/tokenizer"
)

type Model struct {
	Tokenizer                                 *tokenizer.Tokenizer
	Template                                  *chat.Template
	Generation                                Generation
	TokenizerFingerprint, TemplateFingerprint string
}
type Generation struct {
	Temperature, TopP, MinP, RepetitionPenalty *float64
	TopK                                       *int
	EOS                                        []int32
}

func ReadFiles(dir string) (map[string][]byte, error) { return nil, errors.ErrUnsupported }
func Load(files map[string][]byte) (*Model, error)    { return nil, errors.ErrUnsupported }
