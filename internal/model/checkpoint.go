// Package model reads a checkpoint folder and describes its forward pass to a backend.
//
// A family reads config.json into layers of parts, and each part asks a builder for its weights and buffers.
//
// [Open] checks the folder, [Checkpoint.Load] puts the weights on a device, and
// [Model.Attach] binds the KV pools that the caller sized from the memory left over.
// [Model.CheckWeights] and [Model.ReplaceWeights] later put other weights in the same memory.
// A folder is either run as transformers would run it, or refused with the file and
// the key or tensor named.
package model

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime/debug"

	"github.com/baton-serving/baton/internal/backend"
)

const (
	configName = "config.json"
	// Loading a quantized checkpoint uses about one part in spareShare of its size beside the weights.
	spareShare    = 32
	minSpareBytes = 4 << 20
)

// LoadFormat is where weights come from.
type LoadFormat string

// The load formats.
const (
	Safetensors LoadFormat = "safetensors"
	// Dummy makes seeded random weights, and reads only config.json.
	Dummy LoadFormat = "dummy"
)

// Options adjust how a folder is read.
type Options struct {
	// LoadFormat is Safetensors when empty.
	LoadFormat LoadFormat
	// ContextLength shortens the model's own context, unless it is 0.
	ContextLength int
	// Overrides also apply to the config.json of any weights that later replace these.
	Overrides Overrides
	// Quantization is the value of --quantization, which must suit the checkpoint. It may be empty.
	Quantization string
	// KV is the type of the pools that the model asks for.
	KV backend.KVType
}

// Checkpoint is a model folder that has been checked and can be loaded. It holds no file open.
type Checkpoint struct {
	// Architecture is the model_type of config.json.
	Architecture  string
	Vocab         int
	ContextLength int
	Parameters    int64
	// WeightBytes is the size of the weights with matrices at their stored width, and with their scales.
	WeightBytes int64
	// DType is how the embedding is stored, and as a rule every other matrix.
	DType backend.DType
	// Quantization names the checkpoint's own, such as "fp8" or "gptq:int4". It is empty if there is none.
	Quantization string
	// Encodings are the distinct packed encodings that Load gives a device.
	Encodings []backend.Encoding

	dir          string
	format       LoadFormat
	config       *config
	matrixValues int64
	vectorValues int64
	matrices     []backend.MatrixShape
	// surveyedBytes is WeightBytes, unless a caller has corrected that.
	surveyedBytes int64
}

// Open reads a folder's configuration and checks its tensors against it, from their headers alone.
func Open(dir string, opts Options) (*Checkpoint, error) {
	path := filepath.Join(dir, configName)
	config, err := readConfig(path, opts.Overrides)
	if err != nil {
		return nil, err
	}
	config.kvType = opts.KV
	if opts.ContextLength < 0 || opts.ContextLength > config.maxPositions {
		return nil, fmt.Errorf("--context-length is %d, but max_position_embeddings in %s allows 1 to %d",
			opts.ContextLength, path, config.maxPositions)
	}
	c := &Checkpoint{
		Architecture:  config.family,
		Vocab:         config.vocab,
		ContextLength: cmp.Or(opts.ContextLength, config.maxPositions),
		dir:           dir,
		format:        cmp.Or(opts.LoadFormat, Safetensors),
		config:        config,
	}
	if err := c.survey(opts.Quantization); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Checkpoint) openSource() (source, error) {
	switch c.format {
	case Safetensors:
		return openFiles(c.dir, c.config)
	case Dummy:
		return newDummy(c.dir, c.config)
	}
	return nil, fmt.Errorf("--load-format is %q, want %s or %s", c.format, Safetensors, Dummy)
}

func (c *Checkpoint) survey(quantizationFlag string) error {
	source, err := c.openSource()
	if err != nil {
		return err
	}
	defer source.close()
	s := &survey{source: source, counted: map[string]bool{}}
	c.config.build(s)
	if s.err != nil {
		return s.err
	}
	c.matrixValues, c.vectorValues, c.matrices = s.matrixValues, s.vectorValues, s.matrices
	c.Parameters = s.parameters
	c.DType = s.tableType
	c.WeightBytes = s.matrixBytes + 4*s.vectorValues
	c.surveyedBytes = c.WeightBytes
	c.Quantization, c.Encodings = source.quantization().Name(), s.encodings
	if err := source.leftover(); err != nil {
		return err
	}
	return source.quantization().CheckFlag(quantizationFlag)
}

// BiasedKeys reports that the model adds a bias to its keys, and does not normalize them afterwards.
func (c *Checkpoint) BiasedKeys() bool { return c.config.plan.biasedKeys }

// KVLayouts has the layout of each layer group: the full-attention layers, if any,
// and then the window layers, if any.
func (c *Checkpoint) KVLayouts(pageSize int) []backend.KVLayout {
	return c.config.plan.kvLayouts(pageSize, c.config.kvType)
}

// StateLayout is the shape of the recurrent layers' state. It is zero if there are none.
func (c *Checkpoint) StateLayout() backend.StateLayout { return c.config.plan.state }

// LongRope reports that a sequence of more than after tokens has another encoding at every
// position, and needs offset as its [backend.Sequence.RopeOffset]. Both are 0 for most models.
func (c *Checkpoint) LongRope() (after, offset int) {
	offset = c.config.plan.groups[0].rope.longOffset()
	if offset >= c.ContextLength {
		return 0, 0
	}
	return offset, offset
}

// DeviceBytes estimates what Load allocates: weights, RoPE tables and activations.
func (c *Checkpoint) DeviceBytes(q backend.Quantization, limits backend.Limits) int64 {
	total := c.WeightBytes
	if q == backend.QuantizeInt8 {
		const valuesPerScale = 32 // at the finest; a scale is a float32
		total = c.matrixValues + 4*(c.matrixValues/valuesPerScale+c.vectorValues)
	}
	total += 4 * c.config.plan.ropeValues(limits.Context)
	for _, b := range c.config.plan.bufferShapes(limits) {
		total += 4 * int64(b.Rows*b.Cols)
	}
	return total
}

// Load puts the weights on a device and allocates activations for batches within limits.
// After a failure the caller should close the device, which frees what was loaded.
func (c *Checkpoint) Load(device backend.Device, limits backend.Limits) (*Model, error) {
	if limits.Context < 1 || limits.Context > c.ContextLength {
		return nil, fmt.Errorf("the context limit is %d, want 1 to %d", limits.Context, c.ContextLength)
	}
	// Staging copies should neither stay resident nor count against the KV pool.
	defer debug.FreeOSMemory()

	m, err := c.loadWeights(device, limits)
	if err != nil {
		return nil, err
	}
	m.context = limits.Context
	if err := m.loadRope(limits.Context); err != nil {
		return nil, err
	}
	return m, nil
}

func (c *Checkpoint) loadWeights(device backend.Device, limits backend.Limits) (*Model, error) {
	source, err := c.openSource()
	if err != nil {
		return nil, err
	}
	defer source.close()
	l := &loader{source: source, device: device, limits: limits}
	if c.Quantization != "" {
		l.spare = max(minSpareBytes, c.WeightBytes/spareShare)
	}
	m, _ := c.config.build(l)
	if l.err != nil {
		return nil, l.err
	}
	m.device, m.slots, m.quantization = device, l.slots, c.Quantization
	m.Fingerprint = c.config.fingerprint(source.digest())
	return m, nil
}

func (m *Model) loadRope(positions int) error {
	for _, r := range m.config.plan.ropes() {
		table, err := m.device.LoadVector(r.table(positions))
		if err != nil {
			return fmt.Errorf("load the RoPE table for %d positions: %w", positions, err)
		}
		for _, attention := range m.attentions {
			if m.config.plan.groups[attention.Group].rope.equal(r) {
				attention.Rope = table
			}
		}
	}
	return nil
}
