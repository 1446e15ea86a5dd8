package cuda

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

const (
	// pieceBytes is the most that a transfer moves at a time, unless one page is larger.
	pieceBytes = 2 << 20
	// directBytes is the smallest page that is worth a copy of its own; a kernel packs smaller ones.
	// A copy runs beside anything, while a kernel waits for the end of a matrix product that fills
	// the card, or for its process's turn on a shared card.
	directBytes = 16 << 10
)

// kvPool is [layer, page, kv head, K or V, slot, head dim].
type kvPool struct {
	device *Device
	layout backend.KVLayout
	pages  int
	ptr    nvidia.Ptr
}

// NewKVPool implements [backend.Device].
func (d *Device) NewKVPool(layout backend.KVLayout, pages int) (backend.KVPool, error) {
	if !slices.Contains(kernels.HeadDims(), layout.HeadDim) {
		return nil, fmt.Errorf("the model has attention heads of size %d, and the GPU kernels serve %v: use --device cpu", layout.HeadDim, kernels.HeadDims())
	}
	p := &kvPool{device: d, layout: layout, pages: pages}
	return p, d.call(func() (err error) {
		p.ptr, err = d.alloc(layout.Layers*pages*layout.PageBytes(), "the KV pool (lower --max-total-tokens)")
		return err
	})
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

// lane carries one transfer at a time, beside the compute stream. A piece crosses the bus through
// one pinned buffer while the peer works on the other.
type lane struct {
	stream  nvidia.Stream
	staging nvidia.Ptr
	host    [2]nvidia.Pinned
	copied  [2]nvidia.Event
}

// lanes are made on demand. With a fixed number, transfers would wait for one whose peer has stalled.
type lanes struct {
	mu   sync.Mutex
	idle []*lane
}

func (d *Device) takeLane(bytes int) (*lane, error) {
	d.lanes.mu.Lock()
	if i := slices.IndexFunc(d.lanes.idle, func(l *lane) bool { return len(l.host[0]) >= bytes }); i >= 0 {
		defer d.lanes.mu.Unlock()
		l := d.lanes.idle[i]
		d.lanes.idle = slices.Delete(d.lanes.idle, i, i+1)
		return l, nil
	}
	d.lanes.mu.Unlock()

	l := &lane{}
	return l, d.context.Do(func() error {
		a := d.scratch()
		l.stream, a.err = d.newStream(true)
		l.staging = a.memory(bytes)
		for i := range l.host {
			l.host[i], l.copied[i] = a.pinned(bytes), a.event()
		}
		return a.err
	})
}

// transfer lends work a lane and the pages cut into pieces, and returns when the lane has drained.
func (p *kvPool) transfer(layer int, pages []int32, work func(l *lane, pieces [][]int32) error) error {
	if layer < 0 || layer >= p.layout.Layers {
		return fmt.Errorf("layer %d is outside a pool of %d", layer, p.layout.Layers)
	}
	if err := p.checkPages(pages); err != nil || len(pages) == 0 {
		return err
	}
	d, bytes := p.device, max(pieceBytes, p.layout.PageBytes())
	l, err := d.takeLane(bytes)
	if err != nil {
		return err
	}
	err = work(l, slices.Collect(slices.Chunk(pages, min(kernels.MaxMovedPages, bytes/p.layout.PageBytes()))))
	if failure := d.context.Do(l.stream.Wait); failure != nil {
		return failure
	}
	d.lanes.mu.Lock()
	defer d.lanes.mu.Unlock()
	d.lanes.idle = append(d.lanes.idle, l)
	return err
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
	if p.layout.PageBytes() >= directBytes {
		return p.eachRun(layer, pages, host, l.stream.Download)
	}
	return cmp.Or(p.launchMove(&p.device.programs.gatherPages, l, layer, pages), l.stream.Download(host, l.staging))
}

// scatter queues the copy of host to pages.
func (p *kvPool) scatter(l *lane, layer int, pages []int32, host nvidia.Pinned) error {
	if p.layout.PageBytes() >= directBytes {
		return p.eachRun(layer, pages, host, func(src nvidia.Pinned, dst nvidia.Ptr) error { return l.stream.Upload(dst, src) })
	}
	if err := l.stream.Upload(l.staging, host); err != nil {
		return err
	}
	return p.launchMove(&p.device.programs.scatterPages, l, layer, pages)
}

func (p *kvPool) Export(layer int, pages []int32, move func([][]byte) error) error {
	d := p.device
	return p.transfer(layer, pages, func(l *lane, pieces [][]int32) error {
		region := func(i int) nvidia.Pinned { return l.host[i%2][:len(pieces[i])*p.layout.PageBytes()] }
		fetch := func(i int) error {
			if i == len(pieces) {
				return nil
			}
			return cmp.Or(p.gather(l, layer, pieces[i], region(i)), l.stream.Record(l.copied[i%2]))
		}
		err := d.context.Do(func() error { return fetch(0) })
		for i := 0; i < len(pieces) && err == nil; i++ {
			if err = d.context.Do(func() error { return cmp.Or(fetch(i+1), l.copied[i%2].Wait()) }); err == nil {
				err = move([][]byte{region(i)})
			}
		}
		return err
	})
}

func (p *kvPool) Import(layer int, pages []int32, move func([][]byte) error) error {
	d := p.device
	return p.transfer(layer, pages, func(l *lane, pieces [][]int32) error {
		for i, piece := range pieces {
			region := l.host[i%2][:len(piece)*p.layout.PageBytes()]
			if err := move([][]byte{region}); err != nil {
				return err
			}
			err := d.context.Do(func() error {
				return cmp.Or(
					p.scatter(l, layer, piece, region),
					l.stream.Record(l.copied[i%2]),
					l.copied[(i+1)%2].Wait(), // before the next piece overwrites that buffer
				)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}
