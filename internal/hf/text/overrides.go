package text

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/baton-serving/baton/internal/bom"
	"github.com/baton-serving/baton/internal/hf/chat"
)

// maxTemplateBytes is far more than a template has, and less than weights that are named by mistake.
const maxTemplateBytes = 4 << 20

// Overrides are the flags that change how a model's chats are rendered.
type Overrides struct {
	// Template is a file, or the template itself. It replaces all of the model's templates.
	Template string
	// Kwargs is a JSON object of variables, which a request's own replace one by one.
	Kwargs string
}

// Check reports the mistakes that Apply would.
func (o Overrides) Check() error {
	_, err := o.Apply(map[string][]byte{})
	return err
}

// Apply returns what ReadFiles has returned, as routers are to load it.
func (o Overrides) Apply(files map[string][]byte) (map[string][]byte, error) {
	files = maps.Clone(files)
	if o.Template != "" {
		template, err := readTemplate(o.Template)
		if err != nil {
			return nil, fmt.Errorf("--chat-template: %w", err)
		}
		files[templateFile] = template
		delete(files, toolTemplateFile)
	}
	kwargs, err := chat.ParseKwargs([]byte(o.Kwargs))
	if err != nil {
		return nil, fmt.Errorf("--default-chat-template-kwargs %w", err)
	}
	if len(kwargs) > 0 {
		// Spaces and the order of the names must not reach the fingerprint.
		var members map[string]json.RawMessage
		if err = json.Unmarshal([]byte(o.Kwargs), &members); err == nil {
			files[kwargsFile], err = json.Marshal(members)
		}
	}
	return files, err
}

// readTemplate follows vLLM: what names no file is the template itself, unless it looks like a path.
func readTemplate(value string) ([]byte, error) {
	switch info, err := os.Stat(value); {
	case err != nil && strings.ContainsAny(value, "{}\n"):
		return []byte(value), nil
	case err != nil:
		return nil, fmt.Errorf("%w; give a Jinja file, or the template itself", err)
	case !info.Mode().IsRegular() || info.Size() > maxTemplateBytes:
		return nil, fmt.Errorf("%s must be a plain file of at most %d MiB", value, maxTemplateBytes>>20)
	}
	data, err := os.ReadFile(value)
	if json.Valid(bom.Decode(data)) {
		return nil, errors.New(value + " is JSON; give a file that holds only the Jinja template")
	}
	return data, err
}
