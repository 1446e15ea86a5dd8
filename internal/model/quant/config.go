// Package quant reads quantized checkpoints as their tools publish them.
//
// A [Config] says how each linear layer is stored. [Config.Find] checks a layer's tensors against it,
// and [Matrix.Read] turns them into the one packed form that devices take. Each tool has a file.
package quant

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/pyjson"
)

// otherCheckpoint is what to do about a scheme that Baton cannot run.
const otherCheckpoint = "use the model's 16-bit, FP8, INT8, INT4, MXFP4 or NVFP4 checkpoint, or serve this one through baton attach"

// Config is how a checkpoint was quantized. A nil Config quantizes nothing.
type Config struct {
	// Source names the key or the file that it was read from.
	Source string

	method string
	// rules are tried in order, and the first that matches a layer gives its scheme.
	rules []rule
	// ignored has the layers that must not be quantized.
	ignored matcher
	// unlikely has the layers that the tool leaves alone without saying so. Their tensors decide.
	unlikely matcher
}

type rule struct {
	matches matcher
	scheme  *scheme // nil for layers that are not quantized
}

// scheme is how one layer is stored.
type scheme struct {
	layout  layout
	element backend.DType
	// scaleType is what the tool usually saves. A file may differ.
	scaleType backend.DType
	// groupCols and blockRows are how many columns and rows share a scale, or whole.
	groupCols, blockRows int
	zeros, reordered     bool
}

const (
	// whole stands for all of a matrix's rows or columns.
	whole = 0
	// wholeOrOne is a blockRows that the shape of the scales settles.
	wholeOrOne = -1
)

// Parse reads the value of a key of config.json, such as quantization_config. Its errors start with the key.
func Parse(key string, text []byte) (*Config, error) { return parse(key, key+".", text, "") }

// ReadSideFile reads the file in which an older tool describes a folder. It returns nil if there is none.
func ReadSideFile(dir string) (*Config, error) {
	for _, side := range []struct{ name, method string }{
		{"hf_quant_config.json", "modelopt"}, {"quantize_config.json", "gptq"}, {"quant_config.json", "awq"},
	} {
		path := filepath.Join(dir, side.name)
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		return parse(side.name, path+": ", text, side.method)
	}
	return nil, nil
}

func parse(source, prefix string, text []byte, defaultMethod string) (*Config, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(pyjson.Standard(text)), []byte("{")) {
		return nil, fmt.Errorf("%s must hold a JSON object", strings.TrimRight(prefix, ".: "))
	}
	c, err := parseMethod(text, defaultMethod)
	if err != nil {
		return nil, fmt.Errorf("%s%w", prefix, err)
	}
	c.Source = source
	return c, nil
}

func parseMethod(text []byte, defaultMethod string) (*Config, error) {
	var keys struct {
		Method       string `json:"quant_method"`
		Algorithm    any    `json:"quant_algo"`
		Quantization any    `json:"quantization"`
		Groups       any    `json:"config_groups"`
		Sparsity     any    `json:"sparsity_config"`
		In4Bits      bool   `json:"load_in_4bit"`
		In8Bits      bool   `json:"load_in_8bit"`
	}
	if err := pyjson.Unmarshal(text, &keys); err != nil {
		return nil, err
	}
	switch {
	case keys.In4Bits, keys.In8Bits:
		defaultMethod = "bitsandbytes"
	case keys.Algorithm != nil, keys.Quantization != nil:
		defaultMethod = "modelopt"
	case keys.Groups != nil, keys.Sparsity != nil:
		defaultMethod = "compressed-tensors"
	}
	switch method := cmp.Or(keys.Method, defaultMethod); strings.ToLower(method) {
	case "fp8":
		return parseFP8(text)
	case "fbgemm_fp8":
		return parseFBGEMM(text)
	case "compressed-tensors", "compressed_tensors", "sparseml":
		return parseCompressed(text)
	case "modelopt", "modelopt_fp4", "modelopt_mixed":
		return parseModelOpt(text)
	case "gptq":
		return parseGPTQ(text)
	case "awq":
		return parseAWQ(text)
	case "auto-round", "auto_round", "intel/auto-round":
		return parseAutoRound(text)
	case "":
		return nil, errors.New("quant_method is missing: want fp8, compressed-tensors, modelopt, gptq, awq, auto-round or mxfp4")
	case "mxfp4":
		return parseMXFP4(text)
	default:
		return nil, unsupported("quant_method", method, "this method")
	}
}

// unmarshal is for keys with embedded structs, whose names encoding/json would put in an error.
func unmarshal(text []byte, keys any) error {
	text = pyjson.Standard(text)
	err := json.Unmarshal(text, keys)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		path := slices.DeleteFunc(strings.Split(wrong.Field, "."), func(name string) bool { return name != strings.ToLower(name) })
		wrong.Field = strings.Join(path, ".")
	}
	return pyjson.Describe(err, text)
}

func invalid(key string, value any, want string) error {
	return fmt.Errorf("%s is %.120s: %s", key, pyjson.Show(value), want)
}

func unsupported(key string, value any, what string) error {
	return invalid(key, value, fmt.Sprintf("Baton cannot run %s; %s", what, otherCheckpoint))
}

// Name is the method and the kinds of weights, such as "gptq:int4". It is empty if no weight is quantized.
func (c *Config) Name() string {
	kinds := strings.Join(c.kinds(), "+")
	if kinds == "" || kinds == c.method {
		return kinds
	}
	return c.method + ":" + kinds
}

func (c *Config) kinds() []string {
	if c == nil {
		return nil
	}
	var kinds []string
	for _, r := range c.rules {
		if r.scheme != nil {
			kinds = append(kinds, r.scheme.kind())
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func (s *scheme) kind() string {
	switch {
	case s.element != backend.FP4:
		return strings.ToLower(s.element.String())
	case s.scaleType == backend.FP8:
		return "nvfp4"
	}
	return "mxfp4"
}

// scheme returns nil for a layer that is not quantized.
func (c *Config) scheme(layer string) *scheme {
	if c == nil || c.ignored.match(layer) {
		return nil
	}
	for _, r := range c.rules {
		if r.matches.match(layer) {
			return r.scheme
		}
	}
	return nil
}

// Expected is the encoding that a layer is likely to have, without a look at its tensors.
// It reports false for a layer that is not quantized.
func (c *Config) Expected(layer string, cols int, rounding backend.DType) (backend.Encoding, bool) {
	s := c.scheme(layer)
	if s == nil || c.unlikely.match(layer) {
		return backend.Encoding{}, false
	}
	return s.encoding(cols, rounding), true
}

func (s *scheme) encoding(cols int, rounding backend.DType) backend.Encoding {
	e := backend.Encoding{
		DType: s.element, ScaleType: s.scaleType, Rounding: rounding,
		GroupCols: cmp.Or(s.groupCols, cols), Zeros: s.zeros, Reordered: s.reordered,
	}
	if s.element != backend.FP4 {
		e.GroupCols = min(e.GroupCols, cols)
	}
	return e
}

// integerType is the element type of integers of so many bits.
func integerType(key string, bits int) (backend.DType, error) {
	switch bits {
	case 4:
		return backend.Uint4, nil
	case 8:
		return backend.Uint8, nil
	case 0:
		return 0, fmt.Errorf("%s is missing: want 4 or 8", key)
	}
	return 0, unsupported(key, bits, fmt.Sprintf("%d-bit weights", bits))
}

// groupSize reads a number of columns for which -1 stands for a whole row.
func groupSize(key string, size int) (int, error) {
	if size == -1 {
		return whole, nil
	} else if size < 1 {
		return 0, invalid(key, size, "want a positive number, or -1 for a scale for each row")
	}
	return size, nil
}

// blockSize reads the rows and the columns of a block.
func blockSize(key string, size []int) (rows, cols int, err error) {
	if len(size) != 2 || min(size[0], size[1]) < 1 {
		return 0, 0, invalid(key, size, "want two positive numbers, such as [128, 128]")
	}
	return size[0], size[1], nil
}
