package model

import (
	"encoding/json"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/pyjson"
	"github.com/baton-serving/baton/internal/model/quant"
)

// parseQuantization returns nil if the text of config.json describes none. It looks within
// the language model's keys, if they are nested and there is nothing beside them.
func parseQuantization(text []byte, nested bool) (*quant.Config, error) {
	var values map[string]json.RawMessage // raw, since the order of some keys matters
	if err := pyjson.Unmarshal(text, &values); err != nil {
		return nil, err
	}
	for _, key := range []string{"quantization_config", "compression_config"} {
		if value := values[key]; value != nil && string(value) != "null" {
			return quant.Parse(key, value)
		}
	}
	if !nested {
		return nil, nil
	}
	return parseQuantization(values[textKey], false)
}

// stored is how a source has a weight.
type stored struct {
	backend.Encoding
	// order is equal for weights whose columns are in the same groups.
	order string
}

// plain is the encoding of the weight once it is dequantized.
func (s stored) plain() backend.Encoding {
	if s.Packed() {
		return backend.Encoding{DType: s.Rounding}
	}
	return s.Encoding
}

// packable reports whether devices take the weight in a packed encoding.
func (w weight) packable(e backend.Encoding) bool {
	_, cols := w.size()
	return e.Packed() && e.Check(cols) == nil && !w.plain
}

// form is how one matrix, or a layer's experts, is given to a device.
type form struct {
	// packed is the encoding of all the parts. It is zero if they cannot share one, and are dequantized.
	packed        backend.Encoding
	values, bytes int64
}

// findForm checks that a source has the parts of count matrices, which a device must store alike.
func findForm(src source, count int, parts func(int) stack) (form, error) {
	var f form
	var packedBytes int64
	alike := true
	for i := range count {
		var order string
		for j, w := range parts(i) {
			s, err := src.find(w.weight)
			if err != nil {
				return form{}, err
			}
			if j == 0 {
				order = s.order
			}
			if i == 0 && j == 0 {
				f.packed = s.Encoding
			}
			alike = alike && w.packable(s.Encoding) && s.Encoding == f.packed && s.order == order
			_, cols := w.size()
			rows := w.count
			f.values += int64(rows * cols)
			f.bytes += int64(rows * s.plain().RowBytes(cols))
			packedBytes += int64(rows * s.RowBytes(cols))
		}
	}
	if !alike {
		return form{values: f.values, bytes: f.bytes}, nil
	}
	f.bytes = packedBytes
	return f, nil
}

// findMatrix is findForm for one matrix or vector.
func findMatrix(src source, parts stack) (form, error) {
	return findForm(src, 1, func(int) stack { return parts })
}

// give returns t as the device is to have it.
func (f form) give(t backend.Tensor) backend.Tensor {
	if f.packed.Packed() {
		return t
	}
	return quant.Dequantize(t)
}
