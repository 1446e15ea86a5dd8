package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	textTimeout  = 30 * time.Second
	maxTextBytes = 256 << 20
)

// Pool is the workers that serve one model name with one fingerprint. Any two can pair,
// and a request never leaves the pool that it was tokenized for. Exported fields never change.
type Pool struct {
	Model    *batonv1.Model
	Text     *text.Model
	PageSize int
	// LongestToken is in bytes.
	LongestToken int
	Created      time.Time

	fleet  *Fleet
	digest string

	// The rest is guarded by the fleet's mutex.

	placer       *placement.Placer
	workers      map[string]*worker
	waiting      map[string]*waiter
	queuedTokens int
	// readyPrefill and readyDecode count the workers that take requests.
	readyPrefill, readyDecode int
	// leavingDecode counts draining ones, which may be about to be replaced.
	leavingDecode, cordonedDecode int
	// served says that the pool has had a decode worker, the last of them at lastDecode.
	served                 bool
	lastDecode, lastMember time.Duration
	limits                 Limits
}

// Limits are those of a pool's roomiest decode worker.
type Limits struct {
	// Sequence is less than Context when the KV pool cannot hold a whole context.
	Context, Sequence int
}

// Limits returns the longest sequence that the pool can serve.
func (p *Pool) Limits() Limits {
	p.fleet.mu.Lock()
	defer p.fleet.mu.Unlock()
	return p.limits
}

// join puts a worker in its pool, which it founds if it is the first.
func (f *Fleet) join(ctx context.Context, w *worker, description *batonv1.DescribeResponse) error {
	if f.enter(w, description, nil) {
		return nil
	}
	f.joining.Lock()
	defer f.joining.Unlock()
	if f.enter(w, description, nil) {
		return nil
	}
	pool, err := f.newPool(ctx, w.client, description)
	if err != nil {
		return fmt.Errorf("its tokenizer files cannot be used: %w", err)
	}
	f.cfg.OnModel(pool.Model.GetName())
	f.enter(w, description, pool)
	return nil
}

func (f *Fleet) enter(w *worker, description *batonv1.DescribeResponse, founded *Pool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if founded != nil {
		f.pools = append(f.pools, founded)
	}
	model, pageSize := description.GetModel(), int(description.GetCapacity().GetPageSize())
	at := slices.IndexFunc(f.pools, func(p *Pool) bool {
		return p.Model.GetName() == model.GetName() && len(p.differences(model, pageSize)) == 0
	})
	if at >= 0 && w.ctx.Err() == nil {
		w.description, w.pool = description, f.pools[at]
		w.pool.workers[w.ID] = w
		w.pool.recount()
	}
	return at >= 0
}

func (f *Fleet) newPool(ctx context.Context, client batonv1.WorkerServiceClient, description *batonv1.DescribeResponse) (*Pool, error) {
	files, err := fetchTextFiles(ctx, client)
	if err != nil {
		return nil, err
	}
	pool := &Pool{
		Model: description.GetModel(), PageSize: int(description.GetCapacity().GetPageSize()), Created: time.Now(),
		fleet: f, lastMember: f.now(),
		workers: map[string]*worker{}, waiting: map[string]*waiter{},
		limits: limitsOf(description),
	}
	pool.digest = fingerprint.Digest(pool.Model.GetFingerprint(), pool.PageSize)
	if pool.Text, err = text.Load(files); err != nil {
		return nil, err
	}
	for id := range int32(pool.Text.Tokenizer.Size()) {
		pool.LongestToken = max(pool.LongestToken, len(pool.Text.Tokenizer.Bytes(id)))
	}
	cfg := f.cfg.Placement
	cfg.Seed = rand.Uint64()
	pool.placer, err = placement.New(cfg)
	return pool, err
}

func fetchTextFiles(ctx context.Context, client batonv1.WorkerServiceClient) (map[string][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, textTimeout)
	defer cancel()
	stream, err := client.GetTextFiles(ctx, &batonv1.GetTextFilesRequest{})
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for total := 0; total <= maxTextBytes; {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		files[piece.GetName()] = append(files[piece.GetName()], piece.GetData()...)
		total += len(piece.GetData())
	}
	return nil, fmt.Errorf("they are over %d MiB", maxTextBytes>>20)
}

func limitsOf(description *batonv1.DescribeResponse) Limits {
	return Limits{
		Context:  int(description.GetModel().GetContextLength()),
		Sequence: int(description.GetCapacity().GetMaxSequenceTokens()),
	}
}

// differences names what keeps a worker with that model and page size out of the pool.
func (p *Pool) differences(model *batonv1.Model, pageSize int) []string {
	names := fingerprint.Differences(p.Model.GetFingerprint(), model.GetFingerprint())
	if p.PageSize != pageSize {
		names = append(names, "page_size")
	}
	return names
}

// recount brings the counts up to date after a worker's state has changed.
func (p *Pool) recount() {
	now := p.fleet.now()
	if p.readyDecode+p.leavingDecode > 0 {
		p.lastDecode = now
	}
	p.lastMember = now
	p.readyPrefill, p.readyDecode, p.leavingDecode, p.cordonedDecode = 0, 0, 0, 0
	var limits Limits
	for _, w := range p.workers {
		switch state := w.state(); {
		case w.Role == discovery.Prefill:
			if state == adminapi.Ready {
				p.readyPrefill++
			}
		case state == adminapi.Ready:
			p.readyDecode++
			if own := limitsOf(w.description); own.Sequence > limits.Sequence {
				limits = own
			}
		case state == adminapi.Draining:
			p.leavingDecode++
		case state == adminapi.Cordoned:
			p.cordonedDecode++
		}
	}
	if p.readyDecode > 0 {
		p.served, p.limits = true, limits
	}
}

// bareFor is how long the pool has had no decode worker, nor one on its way out.
func (p *Pool) bareFor(now time.Duration) time.Duration {
	if p.readyDecode+p.leavingDecode > 0 {
		return 0
	}
	return now - p.lastDecode
}
