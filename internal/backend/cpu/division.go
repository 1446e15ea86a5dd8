package cpu

import (
	"sort"

	"github.com/baton-serving/baton/internal/backend"
)

// shardedJob is a job each of whose items reads the memory of one rank.
type shardedJob interface {
	job
	// divide adds the items of one rank to d.
	divide(d *division, rank int)
}

// division is a shardedJob whose items are renumbered rank by rank, so that each thread can be dealt one run.
type division struct {
	job    shardedJob
	pieces []piece
	// firsts has the first new number of each rank, and then the total.
	firsts []int
}

// piece is a run of items, which has the new numbers from first on.
type piece struct {
	items backend.Span
	first int
}

func (p *piece) end() int { return p.first + p.items.Count }

func (d *division) reset(j shardedJob, ranks int) {
	d.job, d.pieces, d.firsts = j, d.pieces[:0], append(d.firsts[:0], 0)
	for rank := range ranks {
		j.divide(d, rank)
		d.firsts = append(d.firsts, d.total())
	}
}

func (d *division) total() int {
	if len(d.pieces) == 0 {
		return 0
	}
	return d.pieces[len(d.pieces)-1].end()
}

// add gives count items from first on the next new numbers.
func (d *division) add(first, count int) {
	if n := len(d.pieces) - 1; n >= 0 && d.pieces[n].items.End() == first {
		d.pieces[n].items.Count += count
		return
	}
	d.pieces = append(d.pieces, piece{backend.Span{First: first, Count: count}, d.total()})
}

// of returns the new numbers of some ranks' items.
func (d *division) of(ranks backend.Span) backend.Span {
	return backend.Span{First: d.firsts[ranks.First], Count: d.firsts[ranks.End()] - d.firsts[ranks.First]}
}

func (d *division) run(s *scratch, from, to int) {
	for i := sort.Search(len(d.pieces), func(i int) bool { return d.pieces[i].end() > from }); from < to; i++ {
		p := &d.pieces[i]
		end, shift := min(to, p.end()), p.items.First-p.first
		d.job.run(s, from+shift, end+shift)
		from = end
	}
}

func (j *matMulJob) divide(d *division, rank int) {
	for i, b := range j.bands {
		for _, h := range b.weights.holdings {
			if h.rank == rank {
				d.add(i*j.strips+h.strips.First, h.strips.Count)
			}
		}
	}
}

func (j *attentionJob) divide(d *division, rank int) {
	for i := range j.tiles {
		if j.kv.reader(j.tiles[i].head, i) == rank {
			d.add(i, 1)
		}
	}
}

func (b *blockJob) divide(d *division, rank int) {
	for i, block := range b.blocks {
		if b.kv.reader(b.tiles[block.tile].head, i) == rank {
			d.add(i, 1)
		}
	}
}

func (j *keyJob) divide(d *division, rank int) {
	for i := range len(j.runs) * j.KeyHeads {
		if j.pool.shards.reader(i%j.KeyHeads, i/j.KeyHeads) == rank {
			d.add(i, 1)
		}
	}
}

func (j *valueJob) divide(d *division, rank int) {
	for i := range len(j.runs) * j.ValueHeads {
		if j.pool.shards.reader(i%j.ValueHeads/j.pool.sharing, i) == rank {
			d.add(i, 1)
		}
	}
}
