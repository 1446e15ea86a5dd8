package cpu

import (
	"fmt"
	"math"

	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// poolSlack follows the last page, because kernels read whole lines of a panel.
const poolSlack = 2 * kernel.PanelWidth

// poolShape is that of a pool of KV pages, or of one of state, whose pages are slots.
type poolShape struct {
	unit                 string // what errors call a page
	layers, pages, heads int
	headBytes            int
}

// pool has the heads of each page where its shards say.
type pool struct {
	poolShape
	data   []byte
	shards *shards
	memory *arena
}

func (d *device) newPool(shape poolShape) (*pool, error) {
	if shape.pages > math.MaxInt32 || float64(shape.layers)*float64(shape.pages)*float64(shape.heads)*float64(shape.headBytes) > 1<<60 {
		return nil, fmt.Errorf("a pool of %d %ss is too large", shape.pages, shape.unit)
	}
	data, err := d.memory.allocate(shape.layers*shape.pages*shape.heads*shape.headBytes + poolSlack)
	if err != nil {
		return nil, err
	}
	p := &pool{poolShape: shape, data: data, shards: newShards(shape, d.team.ranks()), memory: d.memory}
	d.untouched += int64(p.shards.place(data, d.team.layout))
	return p, nil
}

func (p *pool) Export(layer int, pages []int32, move func(regions [][]byte) error) error {
	return p.lend(layer, pages, move)
}

func (p *pool) Import(layer int, pages []int32, move func(regions [][]byte) error) error {
	return p.lend(layer, pages, move)
}

// lend hands the pages themselves to move, with runs of neighbours as one region.
func (p *pool) lend(layer int, pages []int32, move func(regions [][]byte) error) error {
	if err := p.check(layer, pages); err != nil {
		return err
	}
	p.memory.lent.RLock()
	defer p.memory.lent.RUnlock()
	if p.memory.closed {
		return errClosed
	}
	return move(p.shards.regions(p.from(layer), pages))
}

// from returns the pool from the start of a layer on.
func (p *pool) from(layer int) []byte { return p.data[layer*p.pages*p.shards.pageBytes:] }

func (p *pool) check(layer int, pages []int32) error {
	if layer < 0 || layer >= p.layers {
		return fmt.Errorf("layer %d is outside a pool of %d layers", layer, p.layers)
	}
	for _, page := range pages {
		if page < 0 || int(page) >= p.pages {
			return fmt.Errorf("%s %d is outside a pool of %d %[1]ss", p.unit, page, p.pages)
		}
	}
	return nil
}
