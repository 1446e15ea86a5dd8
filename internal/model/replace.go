package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/pyjson"
)

// ErrMixedWeights marks a failure of [Model.ReplaceWeights] after which the model must not run.
var ErrMixedWeights = errors.New("the weights on the device are partly overwritten")

// CheckWeights reads the whole checkpoint in dir, and returns what Fingerprint.Weights would
// become if it replaced the model's own. It refuses one that is damaged or does not fit.
// It touches no device, so any goroutine may call it at any time.
func (m *Model) CheckWeights(ctx context.Context, dir string) (digest string, err error) {
	f, err := m.openReplacement(dir)
	if err != nil {
		return "", err
	}
	defer f.close()
	for _, s := range m.slots {
		for _, w := range s.parts.weights() {
			if err := f.stream(w, func(backend.Tensor) error { return ctx.Err() }); err != nil {
				return "", err
			}
		}
	}
	return f.digest(), nil
}

// ReplaceWeights overwrites the model's weights with those in dir, for which CheckWeights gave
// digest, and updates the fingerprint. It allocates nothing on the device. The caller must be the
// goroutine that drives the device, with no step in flight, and must not use the old KV again.
//
// After an error that is not [ErrMixedWeights], the model is as it was. After one that is, only a
// later call that succeeds makes it whole.
func (m *Model) ReplaceWeights(dir, digest string) error {
	f, err := m.openReplacement(dir)
	if err != nil {
		return err
	}
	defer f.close()
	m.Fingerprint.Weights = ""
	for _, s := range m.slots {
		if err := m.overwrite(s, f); err != nil {
			return fmt.Errorf("%w: %w", ErrMixedWeights, err)
		}
	}
	if f.digest() != digest {
		return fmt.Errorf("%w: %s changed after it was checked: its digest is %s, want %s", ErrMixedWeights, dir, f.digest(), digest)
	}
	m.Fingerprint.Weights = digest
	return nil
}

func (m *Model) overwrite(s slot, f *files) error {
	if s.matrix != nil {
		return streamMatrix(f, s.parts, func(at int, rows backend.Tensor) error {
			return m.device.OverwriteRows(s.matrix, at, s.form.give(rows))
		})
	}
	var values []float32
	err := streamMatrix(f, s.parts, func(_ int, rows backend.Tensor) error {
		values = appendValues(values, s.form.give(rows))
		return nil
	})
	if err != nil {
		return err
	}
	return m.device.OverwriteVector(s.vector, s.derive.apply(values))
}

// openReplacement makes every check that needs only config.json and the headers.
func (m *Model) openReplacement(dir string) (f *files, err error) {
	path := filepath.Join(dir, configName)
	config, err := readConfig(path, m.config.overrides)
	if err != nil {
		return nil, err
	}
	if err := m.checkConfig(config); err != nil {
		return nil, fmt.Errorf("%s: %w; only weights can be replaced in place, so restart the workers with this model", path, err)
	}
	err = catchFault(dir, func() (err error) {
		f, err = openFiles(dir, config)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := catchFault(dir, func() error { return m.checkTensors(f) }); err != nil {
		_ = f.close()
		return nil, err
	}
	return f, nil
}

func (m *Model) checkConfig(other *config) error {
	if other.architecture != m.config.architecture {
		return explainDifference(m.config, other)
	}
	if got, want := other.positionEncoding(), m.config.positionEncoding(); got != want {
		return fmt.Errorf("rope_theta and rope_scaling give %q, but the running model has %q", got, want)
	}
	if other.maxPositions < m.context {
		return fmt.Errorf("max_position_embeddings gives %d, but the running model serves a context of %d", other.maxPositions, m.context)
	}
	return nil
}

// explainDifference names a key that makes other a different architecture.
func explainDifference(running, other *config) error {
	if other.family != running.family {
		return fmt.Errorf("model_type gives %s, but the running model has %s", other.family, running.family)
	}
	for _, ours := range running.keys {
		i := slices.IndexFunc(other.keys, func(theirs keyValue) bool { return theirs.key == ours.key })
		if i < 0 || reflect.DeepEqual(other.keys[i].value, ours.value) || !shapesLayers(ours) {
			continue
		}
		show := func(value any) string { return strings.Trim(pyjson.Show(value), `"`) }
		return fmt.Errorf("%s gives %.120s, but the running model has %.120s", ours.key, show(other.keys[i].value), show(ours.value))
	}
	return errors.New("the running model has other layers")
}

// shapesLayers is false for keys that may differ within one architecture.
func shapesLayers(k keyValue) bool {
	return !slices.ContainsFunc([]string{"rope", "position_embeddings", "architectures", optionalHeadKey}, func(word string) bool {
		return strings.Contains(k.key, word)
	}) && k.key != textKey
}

func (m *Model) checkTensors(f *files) error {
	if got := f.quant.Name(); got != m.quantization {
		return fmt.Errorf("%s: the quantization is %s, but the running model's is %s; restart the workers with this model",
			f.set.Path, cmp.Or(got, "none"), cmp.Or(m.quantization, "none"))
	}
	for _, s := range m.slots {
		if err := s.checkReplacement(f); err != nil {
			return err
		}
	}
	return f.leftover()
}

func (s slot) checkReplacement(f *files) error {
	form, err := findMatrix(f, s.parts)
	if err != nil || s.matrix == nil {
		return err
	}
	for _, w := range s.parts.weights() {
		stored, _ := f.find(w) // findMatrix has checked it
		given := stored.plain()
		if s.form.packed.Packed() {
			given = stored.Encoding
		}
		if !s.matrix.Takes(given) || given.Packed() != s.form.packed.Packed() {
			return fmt.Errorf("%s is %s, which the device cannot take in place; save it in the type of the running model", f.describe(w), stored.Encoding)
		}
	}
	if form.packed != s.form.packed && s.form.packed.Packed() {
		return fmt.Errorf("%s has another g_idx than the layers that it is stacked with; restart the workers with this model", f.describe(s.parts[0].weight))
	}
	return nil
}
