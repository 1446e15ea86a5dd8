package cpu

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
)

// kvFormat names the order within a head: K is [headDim, pageSize], which makes it
// a panel with a lane for each position, and V is [pageSize, headDim].
// It also stands for the order within a slot of recurrent state.
const kvFormat = "f16/k-transposed/v1"

// kvPool has the K and then the V of each head.
type kvPool struct {
	*pool
	layout backend.KVLayout
}

func (d *device) NewKVPool(layout backend.KVLayout, pages int) (backend.KVPool, error) {
	if min(layout.Layers, layout.KVHeads, layout.HeadDim, layout.PageSize, pages) < 1 || layout.HeadDim%2 != 0 || layout.Window < 0 {
		return nil, fmt.Errorf("cannot make a KV pool of %d pages with layout %+v", pages, layout)
	}
	p, err := d.newPool(poolShape{unit: "page", layers: layout.Layers, pages: pages, heads: layout.KVHeads, headBytes: layout.HeadBytes()})
	if err != nil {
		return nil, fmt.Errorf("KV pool: %w", err)
	}
	return &kvPool{p, layout}, nil
}

func (p *kvPool) Layout() backend.KVLayout { return p.layout }

func (p *kvPool) layer(index int) kvLayer { return kvLayer{p.layout, p.shards, p.from(index)} }
