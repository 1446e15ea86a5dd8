package cuda

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// script is a group's forward pass, as stages. No rank starts a stage before all have ended the one
// before. A stage ends when each rank has put a result into its outbox, and the next begins with one
// kernel on each rank that reads all of them.
//
// Stages use two sets of outboxes in turn. So what stage n writes is read in stage n+1, and is not
// written again before stage n+2. Without peer access, the outboxes are copied to a board in host
// memory, of which there are two as well, and the kernels read that.
type script struct {
	group  *Group
	stages [][]func(*rank, *pass)
	mail   [2]mail
	plans  []*plan // by rank
	shapes []shape // of the batch that is staged, by rank

	division
}

// mail is the memory of every second stage.
type mail struct {
	// parts are the buffers that lie in the outboxes: for each use, one for each rank.
	parts      [][]*buffer
	board      nvidia.Pinned
	boardBytes int
}

func newScript(g *Group) *script {
	return &script{
		group: g, stages: make([][]func(*rank, *pass), 1), plans: make([]*plan, len(g.ranks)), shapes: make([]shape, len(g.ranks)),
		division: division{splits: map[*groupBuffer]backend.Split{}, vocab: math.MaxInt, squares: map[int]*groupBuffer{}},
	}
}

// queue adds work for every rank to the last stage.
func (s *script) queue(work func(*rank, *pass)) {
	last := &s.stages[len(s.stages)-1]
	*last = append(*last, work)
}

func (s *script) endStage() { s.stages = append(s.stages, nil) }

// outgoing is the mail that the last stage writes.
func (s *script) outgoing() *mail { return &s.mail[len(s.stages)%len(s.mail)] }

// newParts returns a buffer in each rank's outbox, for its columns of dst. They get their memory from allocate.
func (s *script) newParts(dst *groupBuffer, cols func(*rank) int) []*buffer {
	var parts []*buffer
	for _, r := range s.group.ranks {
		parts = append(parts, &buffer{kind: dst.copies[0].kind, rows: dst.copies[0].rows, cols: cols(r)})
	}
	m := s.outgoing()
	m.parts = append(m.parts, parts)
	return parts
}

// gather ends the stage that has written parts, and puts them side by side in dst. Only the lead needs scores.
func (s *script) gather(dst *groupBuffer, parts []*buffer) {
	m, onBoard := s.outgoing(), make([]int, len(parts)+1)
	for i, part := range parts {
		onBoard[i+1] = onBoard[i] + part.bytes()
	}
	m.boardBytes = max(m.boardBytes, onBoard[len(parts)])
	if s.group.throughHost {
		s.queue(func(r *rank, p *pass) {
			if part := parts[r.Index]; p.rows(part)*part.cols > 0 {
				p.err = r.stream.Download(m.board[onBoard[r.Index]:][:p.rows(part)*part.rowBytes()], part.ptr)
			}
		})
	}
	s.endStage()

	isScores := dst.copies[0].kind == backend.Scores
	if s.splits[dst] = backend.Whole; isScores {
		s.splits[dst] = leadOnly
	}
	s.queue(func(r *rank, p *pass) {
		if isScores && r.Index > 0 {
			return
		}
		args := kernels.GatherArgs{Dst: dst.copies[r.Index].ptr}
		for i, part := range parts {
			args.Chunks += part.rowChunks()
			args.Columns.At[i], args.Columns.Ends[i] = s.source(part.ptr, m, onBoard[i]), args.Chunks
		}
		launch(p, &r.gathers.columns, chunkGrid(p.rows(parts[0]), args.Chunks), args)
	})
}

// source is where other ranks find a result: in its rank's own memory, or else at an offset on the board.
func (s *script) source(own nvidia.Ptr, m *mail, offset int) nvidia.Ptr {
	if s.group.throughHost {
		return m.board.Address().Add(offset)
	}
	return own
}

// chunkGrid has a thread for each chunk of each row.
func chunkGrid(rows int, chunks int32) nvidia.Grid {
	return nvidia.Grid{X: rows, Y: ceilDiv(int(chunks), kernels.GatherThreads), Z: 1}
}

// allocate makes the outboxes and the boards, once the script is complete.
func (s *script) allocate() error {
	return s.group.onEach(func(r *rank) error {
		a := r.scratch()
		for i := range s.mail {
			m, bytes := &s.mail[i], 0
			for _, parts := range m.parts {
				bytes = max(bytes, parts[r.Index].bytes())
			}
			outbox := a.zeros(bytes)
			for _, parts := range m.parts {
				parts[r.Index].ptr = outbox
			}
			if s.group.throughHost && r.Index == 0 {
				m.board = a.shared(m.boardBytes)
			}
		}
		return a.err
	})
}

// stage gives every rank the batch, and the tokens that the lead has sampled, which may be pending in it.
func (s *script) stage(next, previous *step) (shape, error) {
	err := s.group.inStep(func(r *rank) (err error) {
		p := s.plans[r.Index]
		if s.shapes[r.Index], err = r.stage(p, next); err != nil || r.Index == 0 {
			return err
		}
		if previous != nil && !previous.abandoned && len(previous.rows) > 0 {
			if err := r.stream.Upload(p.sampler.results, previous.sampled()); err != nil {
				return err
			}
		}
		return r.stream.Record(p.slots[next.turn].done)
	})
	return s.shapes[0], err
}

// run queues a pass of the staged batch, or one to be recorded.
func (s *script) run(led shape, observe func(layerID) bool) error {
	passes := make([]pass, len(s.group.ranks))
	for i, r := range s.group.ranks {
		passes[i] = pass{device: r.Device, plan: s.plans[i], shape: s.shapes[i]}
		if led.recorded {
			passes[i].shape = led
		}
		if observe != nil {
			passes[i].observe = func(layerID) bool { return true }
		}
	}
	// Ranks wait for a layer in their order, so it is written when the last has seen it.
	passes[len(passes)-1].observe = observe

	for i, stage := range s.stages {
		err := s.group.inStep(func(r *rank) error {
			p := &passes[r.Index]
			for _, work := range stage {
				if p.err == nil {
					work(r, p)
				}
			}
			if i == len(s.stages)-1 {
				p.catchUp(0)
			}
			return p.err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// check asks each rank for its faults, of which the lead's stream need not learn.
func (s *script) check(ended *step) error {
	for _, r := range s.group.ranks[1:] {
		if err := r.await(s.plans[r.Index].slots[ended.turn].done); err != nil {
			return err
		}
	}
	return nil
}
