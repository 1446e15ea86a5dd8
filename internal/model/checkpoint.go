// Package model reads a checkpoint folder and describes its forward pass to a backend.
//
// [Open] checks the folder, [Checkpoint.Load] puts the weights on a device, and
// [Model.Attach] binds the KV pools that the caller sized from the memory left over.
package model

import (
	"errors"

	"github.com/baton-serving/baton/internal/backend"
)

// LoadFormat is where weights come from.
type LoadFormat string

// The load formats.
const (
	Safetensors LoadFormat = "safetensors"
	Dummy       LoadFormat = "dummy"
)

// Options adjust how a folder is read.
type Options struct {
	LoadFormat    LoadFormat
	ContextLength int
}

// Checkpoint is a model folder that has been checked and can be loaded.
type Checkpoint struct {
	Architecture  string
	Vocab         int
	ContextLength int
	Parameters    int64
	WeightBytes   int64
}

// Fingerprint identifies what a model computes.
type Fingerprint struct{ Weights, PositionEncoding, Architecture string }

// Model is a checkpoint on a device.
type Model struct{ Fingerprint Fingerprint }

// Open reads a folder's configuration.
func Open(dir string, opts Options) (*Checkpoint, error) { return nil, errors.ErrUnsupported }

// KVLayouts has the layout of each layer group.
func (c *Checkpoint) KVLayouts(pageSize int) []backend.KVLayout { return nil }

// DeviceBytes estimates what Load allocates.
func (c *Checkpoint) DeviceBytes(q backend.Quantization, limits backend.Limits) int64 { return 0 }

// Load puts the weights on a device.
func (c *Checkpoint) Load(device backend.Device, limits backend.Limits) (*Model, error) {
	return nil, errors.ErrUnsupported
}

// Attach binds one pool for each of KVLayouts.
func (m *Model) Attach(pools ...backend.KVPool) error { return errors.ErrUnsupported }

// Forward describes one pass.
func (m *Model) Forward(ops backend.Ops) {}
