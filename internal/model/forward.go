package model

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
)

// Model is a checkpoint on a device. Its memory is freed with the device.
type Model struct {
	Fingerprint Fingerprint

	config  *config
	context int // positions in the RoPE tables
	device  backend.Device
	// slots are all the weights, in the order in which they are read and hashed.
	slots []slot
	// quantization is the checkpoint's, which any that replaces it must have too.
	quantization string

	embedding backend.Matrix
	stages    []stage
	norm      backend.Norm
	head      backend.Matrix
	activations

	// These wait for their pools.
	attentions  []*backend.Attention
	recurrences []*backend.Recurrence
}

// activations are the buffers that every model has. Parts ask for their own.
type activations struct {
	residual backend.Buffer // [tokens, hidden]
	normed   backend.Buffer // [tokens, hidden]
	delta    backend.Buffer // [tokens, hidden]
	selected backend.Buffer // [logit rows, hidden]
	logits   backend.Buffer // [logit rows, vocabulary]
}

// Attach binds one pool for each of [Checkpoint.KVLayouts]. It must precede Forward.
func (m *Model) Attach(pools ...backend.KVPool) error {
	if want := len(m.config.plan.groups); len(pools) != want {
		return fmt.Errorf("the model has %d layer groups, but was given %d KV pools", want, len(pools))
	}
	for i, want := range m.config.plan.kvLayouts(pools[0].Layout().PageSize, m.config.kvType) {
		if got := pools[i].Layout(); got != want {
			return fmt.Errorf("KV pool %d has the layout %+v, want %+v", i, got, want)
		}
	}
	for _, attention := range m.attentions {
		attention.Pool = pools[attention.Group]
	}
	return nil
}

// AttachState binds the pool of [Checkpoint.StateLayout]. With recurrent layers, it must precede Forward.
func (m *Model) AttachState(pool backend.StatePool) error {
	if got, want := pool.Layout(), m.config.plan.state; got != want {
		return fmt.Errorf("the state pool has the layout %+v, want %+v", got, want)
	}
	for _, recurrence := range m.recurrences {
		recurrence.Pool = pool
	}
	return nil
}

// Forward describes one pass, from the batch's tokens to the logits of its logit rows.
func (m *Model) Forward(ops backend.Ops) {
	p := pass{ops: ops, activations: &m.activations}
	ops.Embed(p.residual, m.embedding, m.config.embedScale)
	for _, run := range m.stages {
		p.pending = run(p)
	}
	ops.AddNorm(p.normed, p.residual, p.pending, m.norm)
	ops.Select(p.selected, p.normed)
	ops.MatMul(p.logits, p.selected, m.head, nil)
	if m.config.logitCap != 0 {
		ops.Cap(p.logits, m.config.logitCap)
	}
	ops.Emit(p.logits)
}

// A stage is a stretch of a pass. It returns what is pending after it.
type stage func(p pass) (pending backend.Buffer)

// pass is a forward pass under way. It is handed on by value, so that a step allocates nothing.
type pass struct {
	ops backend.Ops
	*activations
	// pending is delta while that has yet to be added to the residual, and otherwise nil.
	// The next norm adds it at no cost.
	pending backend.Buffer
}

// branch runs a part on the normalized residual, and leaves its output pending.
func (p pass) branch(before backend.Norm, run step, after backend.Norm) (pending backend.Buffer) {
	p.ops.AddNorm(p.normed, p.residual, p.pending, before)
	run(p.ops, p.delta, p.normed)
	if after.Weight != nil {
		p.ops.Normalize(p.delta, after)
	}
	return p.delta
}

// narrow follows the last mixer. After it, no token needs another's row.
func narrow(p pass) backend.Buffer {
	if ops, ok := p.ops.(backend.Narrower); ok {
		ops.Narrow()
	}
	return p.pending
}
