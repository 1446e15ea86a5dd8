package cuda

import (
	"crypto/rand"
	"errors"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

const (
	// layersAhead is how far launching runs ahead of the GPU in an observed step. It bounds the
	// work that is left to drain when the step is abandoned.
	layersAhead = 3
)

// plan is what Prepare builds around a forward pass.
type plan struct {
	*survey
	forward  func(backend.Ops)
	passes   passes
	nonce    string // sets this device's arithmetic apart if its products vary
	products *products
	packed   map[packedKey]*packedProduct // nil where the matrix is unpacked for cuBLASLt
	inputs   inputs
	mixture  *mixtureScratch
	scanner  *scanner
	sampler  sampler
	graphs   map[int]nvidia.Graph // by bucket

	partials    partials
	squares     nvidia.Ptr // for wide norms
	layerEvents [layersAhead + 1]nvidia.Event
	slots       [stepsInFlight]slot
	previous    *step
}

var errPrepared = errors.New("the device is already prepared")

// Prepare implements [backend.Device].
func (d *Device) Prepare(limits backend.Limits, forward func(backend.Ops)) error {
	if d.plan != nil {
		return errPrepared
	}
	return d.call(func() error {
		p, err := d.newPlan(&survey{limits: limits}, forward)
		if err != nil {
			return err
		}
		if err := d.tune(p, products{}); err != nil {
			return err
		}
		if err := d.captureGraphs(p); err != nil {
			return err
		}
		d.plan = p
		return d.stream.Wait()
	})
}

// newPlan surveys a forward pass, and gets the kernels and the memory that it needs.
func (d *Device) newPlan(s *survey, forward func(backend.Ops)) (*plan, error) {
	p := &plan{survey: s, forward: forward, nonce: rand.Text()}
	p.passes = alone{d, p}
	forward(p.survey)
	if p.require("Emit", p.logits != nil); p.err != nil {
		return nil, p.err
	}
	if err := d.loadKernels(p); err != nil {
		return nil, err
	}
	return p, d.allocScratch(p)
}

// tune chooses among kernels. For a rank, whole is what the probe has found of the matrices that are divided.
func (d *Device) tune(p *plan, whole products) (err error) {
	if p.products, err = d.pinProducts(whole, p.sites, p.limits); err != nil {
		return err
	}
	if err := d.choosePackedProducts(p); err != nil {
		return err
	}
	if err := d.chooseTilings(p); err != nil {
		return err
	}
	return d.chooser.finish()
}

func (d *Device) loadKernels(p *plan) error {
	for i, g := range p.groups {
		if g.pool == nil {
			continue
		}
		programs, err := d.loadAttentionKernels(attentionKind{g.pool.layout.HeadDim, g.pool.layout.Type})
		if err != nil {
			return err
		}
		p.groups[i].programs = programs
	}
	most := 0
	for _, m := range p.mixtures {
		most = max(most, shapeOfMixture(m.layer).experts)
	}
	if most == 0 {
		return nil
	}
	return d.loadExpertKernels(most)
}

func (d *Device) allocScratch(p *plan) error {
	a := d.scratch()
	p.inputs = newInputs(p.limits, d.gpu.Multiprocessors, p.groups)
	if p.states != nil {
		p.inputs.addStates(p.states, scanBytes(d.gpu.MemoryBytes))
		if p.scanner, a.err = d.newScanner(p.inputs.states); a.err != nil {
			return a.err
		}
	}
	p.inputs.ropeTableRows = p.ropeTableRows
	p.inputs.ptr = a.zeros(4 * p.inputs.words)
	p.partials = newPartials(a.memory, p.inputs.slots, p.inputs.groups)
	if p.squaresStride > 0 && !p.isRank {
		p.squares = a.memory(4 * p.limits.Tokens * p.squaresStride)
	}
	resultBytes := p.limits.LogitRows * sizeOf[kernels.Sampled]()
	p.sampler.results = a.zeros(resultBytes)
	for i := range p.slots {
		p.slots[i] = slot{inputs: a.pinned(4 * p.inputs.words), results: a.shared(resultBytes), done: a.event()}
	}
	for i := range p.layerEvents {
		p.layerEvents[i] = a.event()
	}
	if len(p.mixtures) > 0 {
		p.mixture = newMixtureScratch(a, p.survey)
	}
	return a.err
}
