package cuda

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// statePool is [layer, slot, key head]. recurrence.cuh says what a key head's part holds.
type statePool struct {
	device *Device
	layout backend.StateLayout
	// A rank's pool has the key heads from firstHead on, of a model with allHeads.
	firstHead, allHeads int
	slots               int
	ptr                 nvidia.Ptr
	lanes               lanes
}

// NewStatePool implements [backend.Device].
func (d *Device) NewStatePool(layout backend.StateLayout, slots int) (backend.StatePool, error) {
	return d.newStateShare(layout, slots, backend.Span{Count: layout.KeyHeads})
}

// newStateShare allocates some key heads of each slot.
func (d *Device) newStateShare(whole backend.StateLayout, slots int, heads backend.Span) (*statePool, error) {
	if err := checkState(whole); err != nil {
		return nil, err
	}
	p := &statePool{device: d, layout: whole, firstHead: heads.First, allHeads: whole.KeyHeads, slots: slots}
	p.layout.KeyHeads, p.layout.ValueHeads = heads.Count, heads.Count*whole.ValueHeads/whole.KeyHeads
	return p, d.call(func() (err error) {
		p.ptr, err = d.alloc(whole.Layers*slots*p.layout.SlotBytes(), "recurrent state (lower --max-mamba-cache-size)")
		return err
	})
}

func checkState(layout backend.StateLayout) error {
	if err := kernels.CheckState(layout); err != nil {
		return fmt.Errorf("%w: use --device cpu", err)
	}
	return nil
}

func (p *statePool) Layout() backend.StateLayout { return p.layout }

// Staged tells package kvtransfer to overlap its calls.
func (*statePool) Staged() {}

func (p *statePool) at(layer int, slot int32) nvidia.Ptr {
	return p.ptr.Add((layer*p.slots + int(slot)) * p.layout.SlotBytes())
}

// checkSlots keeps a bad slot from becoming a fault, which would end every request on the card.
func (p *statePool) checkSlots(slots ...int32) error {
	for _, slot := range slots {
		if slot < 0 || int(slot) >= p.slots {
			return fmt.Errorf("state slot %d is outside a pool of %d", slot, p.slots)
		}
	}
	return nil
}

func (p *statePool) checkTransfer(layer int, slots []int32) error {
	if layer < 0 || layer >= p.layout.Layers {
		return fmt.Errorf("layer %d is outside a pool of %d", layer, p.layout.Layers)
	}
	return p.checkSlots(slots...)
}

func (p *statePool) Export(layer int, slots []int32, move func([][]byte) error) error {
	return p.eachPiece(layer, slots, func(c *carrier, piece nvidia.Ptr, bytes int) error {
		return c.out(bytes, move, func(l *lane, host nvidia.Pinned) error { return l.stream.Download(host, piece) })
	})
}

func (p *statePool) Import(layer int, slots []int32, move func([][]byte) error) error {
	return p.eachPiece(layer, slots, func(c *carrier, piece nvidia.Ptr, bytes int) error {
		return c.in(bytes, move, func(l *lane, host nvidia.Pinned) error { return l.stream.Upload(piece, host) })
	})
}

// eachPiece cuts slots, which may have many megabytes, into pieces that fit a lane.
func (p *statePool) eachPiece(layer int, slots []int32, carry func(c *carrier, piece nvidia.Ptr, bytes int) error) error {
	if err := p.checkTransfer(layer, slots); err != nil {
		return err
	}
	size := p.layout.SlotBytes()
	return p.lanes.carry(p.device, min(size, pieceBytes), func(c *carrier) error {
		for _, slot := range slots {
			for done := 0; done < size; done += pieceBytes {
				if err := carry(c, p.at(layer, slot).Add(done), min(pieceBytes, size-done)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// groupStatePool presents whole slots, each of which is the ranks' parts end to end.
type groupStatePool struct {
	layout backend.StateLayout
	shares []*statePool // by rank
}

// NewStatePool implements [backend.Device].
func (g *Group) NewStatePool(layout backend.StateLayout, slots int) (backend.StatePool, error) {
	if err := backend.ByGroups(layout.KeyHeads).Check(layout.KeyHeads, len(g.ranks)); err != nil {
		return nil, err
	}
	p := &groupStatePool{layout: layout, shares: make([]*statePool, len(g.ranks))}
	return p, g.together(func(r *rank) (err error) {
		p.shares[r.Index], err = r.newStateShare(layout, slots, r.Share(layout.KeyHeads, 1))
		return err
	})
}

func (p *groupStatePool) Layout() backend.StateLayout { return p.layout }

// Staged tells package kvtransfer to overlap its calls.
func (*groupStatePool) Staged() {}

func (p *groupStatePool) Export(layer int, slots []int32, move func([][]byte) error) error {
	return p.eachPart(layer, slots, func(share *statePool, slot []int32) error { return share.Export(layer, slot, move) })
}

func (p *groupStatePool) Import(layer int, slots []int32, move func([][]byte) error) error {
	return p.eachPart(layer, slots, func(share *statePool, slot []int32) error { return share.Import(layer, slot, move) })
}

func (p *groupStatePool) eachPart(layer int, slots []int32, carry func(share *statePool, slot []int32) error) error {
	if err := p.shares[0].checkTransfer(layer, slots); err != nil {
		return err
	}
	for i := range slots {
		for _, share := range p.shares {
			if err := carry(share, slots[i:i+1]); err != nil {
				return err
			}
		}
	}
	return nil
}
