package tenant

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/baton-serving/baton/internal/bom"
)

// The tenants file is read as nodes, not into a struct: nodes know their lines, and they keep a
// key such as 0123 or 1e5 as it was typed.

// readDocument returns the root of the file's only document.
func readDocument(file []byte) (*yaml.Node, error) {
	// Text that was copied from a web page has no-break spaces.
	source := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(bom.Decode(file)))
	roots, err := decodeAll(source)
	switch {
	case err != nil:
		return nil, syntaxError(source, err)
	case len(roots) == 0:
		return nil, fmt.Errorf(`line 1: the file is blank; it needs the fields "version: %d" and "tenants"`, fileVersion)
	case len(roots) > 1:
		return nil, mistake(roots[1], `a second document starts here; remove the "---" before it`)
	}
	return roots[0], nil
}

func decodeAll(source string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(source)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; !isNull(root) {
			roots = append(roots, root)
		}
	}
}

var parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxError blames the first line with which the file fails in that way. The parser's own
// message gives no line, or the one before the enclosing block.
func syntaxError(source string, failure error) error {
	lines := slices.Collect(strings.Lines(source))
	at := sort.Search(len(lines)-1, func(i int) bool {
		_, err := decodeAll(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
	problem := parserPrefix.ReplaceAllString(failure.Error(), "")
	switch {
	case strings.HasPrefix(strings.TrimLeft(lines[at], " -"), "\t"):
		problem = "indent with spaces, not tabs"
	case strings.Contains(problem, "anchor"): // the parser quotes its name, which may be a key
		problem = "put a value that starts with * or & in quotes"
	}
	return fmt.Errorf("line %d: this is not valid YAML: %s", at+1, problem)
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// fields yields the names and values of a mapping, and nothing for any other node.
func fields(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(name, value *yaml.Node) bool) {
		for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
			if !yield(node.Content[i], resolve(node.Content[i+1])) {
				return
			}
		}
	}
}

var fieldName = regexp.MustCompile(`^[A-Za-z_< -]{1,24}$`)

// readFields refuses a field that is unknown or repeated.
func readFields(node *yaml.Node, what string, known ...string) (map[string]*yaml.Node, error) {
	rule := fmt.Sprintf("%s has the fields %s", what, strings.Join(known, ", "))
	if node.Kind != yaml.MappingNode {
		return nil, mistake(node, "%s, each followed by a colon, a space and its value", rule)
	}
	given := map[string]*yaml.Node{}
	for name, value := range fields(node) {
		switch {
		case given[name.Value] != nil:
			return nil, mistake(name, "%q is given twice", name.Value)
		case slices.Contains(known, name.Value):
			given[name.Value] = value
		case fieldName.MatchString(name.Value) && !isNull(value):
			return nil, mistake(name, "unknown field %q: %s", name.Value, rule)
		default: // it may be a key that has slipped out of its list
			return nil, mistake(name, "unknown field: %s", rule)
		}
	}
	return given, nil
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// text is a scalar as it was typed, and empty for anything else.
func text(node *yaml.Node) string {
	if node.Kind != yaml.ScalarNode || isNull(node) {
		return ""
	}
	return node.Value
}

// number reads a finite decimal number, so 010 is ten.
func number(node *yaml.Node) (float64, bool) {
	value, err := strconv.ParseFloat(strings.ReplaceAll(text(node), "_", ""), 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return 0, false
	}
	return value, true
}
