package cuda

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

const (
	// pieceBytes is the most that a transfer moves at a time, unless one page is larger. It holds a
	// frame of package kvtransfer, which overlaps the copy of one frame with the sending of another.
	pieceBytes = 512 << 10
	// directBytes is the smallest page that is worth a copy of its own; a kernel packs smaller ones.
	// A copy runs beside anything, while a kernel waits for the end of a matrix product that fills
	// the card, or for its process's turn on a shared card.
	directBytes = 16 << 10
)

// kvPool is [layer, page, kv head, K or V, slot, head dim], with scales between K and V in FP8.
type kvPool struct {
	device *Device
	layout backend.KVLayout
	pages  int
	ptr    nvidia.Ptr
	lanes  lanes
	// direct copies each run of pages by itself. See directBytes.
	direct bool
}

// NewKVPool implements [backend.Device].
func (d *Device) NewKVPool(layout backend.KVLayout, pages int) (backend.KVPool, error) {
	if err := checkHeadDims(layout.HeadDim); err != nil {
		return nil, err
	}
	p := &kvPool{device: d, layout: layout, pages: pages, direct: layout.PageBytes() >= directBytes}
	return p, d.call(func() (err error) {
		p.ptr, err = d.alloc(layout.Layers*pages*layout.PageBytes(), "the KV pool (lower --max-total-tokens)")
		return err
	})
}

func checkHeadDims(dims ...int) error {
	for _, dim := range dims {
		if !slices.Contains(kernels.HeadDims(), dim) {
			return fmt.Errorf("the model has attention heads of size %d, and the GPU kernels serve %v: use --device cpu", dim, kernels.HeadDims())
		}
	}
	return nil
}

func (p *kvPool) Layout() backend.KVLayout { return p.layout }

func (p *kvPool) layer(layer int) nvidia.Ptr {
	return p.ptr.Add(layer * p.pages * p.layout.PageBytes())
}

// checkPages keeps a bad page table from becoming a fault, which would end every request on the card.
func (p *kvPool) checkPages(pages []int32) error {
	for _, page := range pages {
		if page < 0 || int(page) >= p.pages {
			return fmt.Errorf("page %d is outside a pool of %d", page, p.pages)
		}
	}
	return nil
}

func (p *kvPool) checkTransfer(layer int, pages []int32) error {
	if layer < 0 || layer >= p.layout.Layers {
		return fmt.Errorf("layer %d is outside a pool of %d", layer, p.layout.Layers)
	}
	return p.checkPages(pages)
}

func (p *kvPool) launchMove(kernel *nvidia.Kernel[kernels.MoveArgs], l *lane, layer int, pages []int32) error {
	args := kernels.MoveArgs{Layer: p.layer(layer), Staging: l.staging, Chunks: int32(p.layout.PageBytes() / 16)}
	copy(args.Pages[:], pages)
	return kernel.Launch(l.stream, nvidia.Blocks(len(pages)), args)
}

// eachRun calls copyRun for each run of adjacent pages, with its part of host and its address.
func (p *kvPool) eachRun(layer int, pages []int32, host nvidia.Pinned, copyRun func(nvidia.Pinned, nvidia.Ptr) error) error {
	size := p.layout.PageBytes()
	for first, end := 0, 1; first < len(pages); end++ {
		if end < len(pages) && pages[end] == pages[end-1]+1 {
			continue
		}
		if err := copyRun(host[first*size:end*size], p.layer(layer).Add(int(pages[first])*size)); err != nil {
			return err
		}
		first = end
	}
	return nil
}

// gather queues the copy of pages to host.
func (p *kvPool) gather(l *lane, layer int, pages []int32, host nvidia.Pinned) error {
	if p.direct {
		return p.eachRun(layer, pages, host, l.stream.Download)
	}
	if err := p.launchMove(&p.device.programs.gatherPages, l, layer, pages); err != nil {
		return err
	}
	return l.stream.Download(host, l.staging)
}

// scatter queues the copy of host to pages.
func (p *kvPool) scatter(l *lane, layer int, pages []int32, host nvidia.Pinned) error {
	if p.direct {
		return p.eachRun(layer, pages, host, func(src nvidia.Pinned, dst nvidia.Ptr) error { return l.stream.Upload(dst, src) })
	}
	if err := l.stream.Upload(l.staging, host); err != nil {
		return err
	}
	return p.launchMove(&p.device.programs.scatterPages, l, layer, pages)
}

// Staged tells package kvtransfer to overlap its calls.
func (*kvPool) Staged() {}

func (p *kvPool) Export(layer int, pages []int32, move func([][]byte) error) error {
	return p.eachPiece(layer, pages, func(c *carrier, piece []int32, bytes int) error {
		return c.out(bytes, move, func(l *lane, host nvidia.Pinned) error { return p.gather(l, layer, piece, host) })
	})
}

func (p *kvPool) Import(layer int, pages []int32, move func([][]byte) error) error {
	return p.eachPiece(layer, pages, func(c *carrier, piece []int32, bytes int) error {
		return c.in(bytes, move, func(l *lane, host nvidia.Pinned) error { return p.scatter(l, layer, piece, host) })
	})
}

// eachPiece calls carry for as many pages at a time as fit a lane.
func (p *kvPool) eachPiece(layer int, pages []int32, carry func(c *carrier, piece []int32, bytes int) error) error {
	if err := p.checkTransfer(layer, pages); err != nil || len(pages) == 0 {
		return err
	}
	size := p.layout.PageBytes()
	laneBytes := max(pieceBytes, size)
	return p.lanes.carry(p.device, laneBytes, func(c *carrier) error {
		for piece := range slices.Chunk(pages, min(kernels.MaxMovedPages, laneBytes/size)) {
			if err := carry(c, piece, len(piece)*size); err != nil {
				return err
			}
		}
		return nil
	})
}
