package fleet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// pool is the workers that serve one model name with one fingerprint. Any two can pair, and
// any can go on with another's sequence.
type pool struct {
	fleet       *Fleet
	name        string
	fingerprint *batonv1.Fingerprint
	pageSize    int
	digest      string
	created     time.Time

	// The rest is guarded by the fleet's mutex.

	placer       *placement.Placer
	workers      map[string]*worker
	tickets      map[*Ticket]struct{}
	waiting      map[string]*waiter
	queuedTokens int
	// latest is the revision of the worker that joined last, which may have left.
	latest *Revision
	limits Limits
	// aliases and adapters are sorted.
	aliases, adapters []string

	// readyPrefill and readyDecode count the workers that take requests.
	readyPrefill, readyDecode int
	// unfedDecode counts those that would, if there were a prefill worker.
	unfedDecode int
	// readyRevisions has the ids of the ready decode workers' revisions.
	readyRevisions map[string]bool
	// leavingDecode counts draining ones, which may be about to be replaced.
	leavingDecode, pausedDecode, cordonedDecode int
	// served says that the pool has had a decode worker, the last of them at lastDecode.
	served                 bool
	lastDecode, lastMember time.Duration
	// ending is how the pool has lost its ready decode workers.
	ending ending
}

// ending only moves forward, until a decode worker is ready again.
type ending int

const (
	// notDrained pools have a ready decode worker, or have lost the last without warning.
	notDrained ending = iota
	drained
	// outlasted pools have had a worker reach its drain limit with requests still running.
	outlasted
)

// join puts a worker in its pool, which it founds if it is the first.
func (f *Fleet) join(ctx context.Context, w *worker, description *batonv1.DescribeResponse) error {
	model, pageSize := description.GetModel(), int(description.GetCapacity().GetPageSize())
	files, err := f.textOf(ctx, w.client, description)
	if err != nil {
		return fmt.Errorf("its tokenizer files cannot be used: %w", err)
	}
	f.cfg.OnModel(model.GetName())

	f.mu.Lock()
	defer f.mu.Unlock()
	if err := w.ctx.Err(); err != nil {
		return err
	}
	at := slices.IndexFunc(f.pools, func(p *pool) bool {
		return p.name == model.GetName() && len(p.differences(model.GetFingerprint(), pageSize)) == 0
	})
	if at < 0 {
		founded, err := f.newPool(description)
		if err != nil {
			return err
		}
		at, f.pools = len(f.pools), append(f.pools, founded)
	}
	p := f.pools[at]
	w.description, w.pool, w.revision = description, p, newRevision(p, description, files)
	w.features = feature.Of(description)
	if files.model != nil {
		f.texts[files.digest] = files
	}
	p.workers[w.ID], p.latest = w, w.revision
	p.recount()
	f.followControl(p.name)
	return nil
}

func (f *Fleet) newPool(description *batonv1.DescribeResponse) (*pool, error) {
	p := &pool{
		fleet: f, name: description.GetModel().GetName(), fingerprint: description.GetModel().GetFingerprint(),
		pageSize: int(description.GetCapacity().GetPageSize()), created: time.Now(),
		workers: map[string]*worker{}, tickets: map[*Ticket]struct{}{}, waiting: map[string]*waiter{},
		limits: limitsOf(description), lastMember: f.now(),
	}
	p.digest = fingerprint.Digest(p.fingerprint, p.pageSize)
	cfg := f.cfg.Placement
	cfg.Seed, cfg.SLO = rand.Uint64(), f.cfg.SLO
	var err error
	if p.placer, err = placement.New(cfg); err != nil {
		return nil, err
	}
	// Other weights of the same shape cost the same.
	for _, older := range slices.Backward(f.poolsOf(p.name)) {
		if p.differsInWeightsAlone(older) {
			p.placer.Inherit(older.placer)
			break
		}
	}
	return p, nil
}

// differences names what keeps a worker with that fingerprint and page size out of the pool.
func (p *pool) differences(other *batonv1.Fingerprint, pageSize int) []string {
	names := fingerprint.Differences(p.fingerprint, other)
	if p.pageSize != pageSize {
		names = append(names, "page_size")
	}
	return names
}

// differsInWeightsAlone reports that the other pool can go on with this one's tokens.
func (p *pool) differsInWeightsAlone(other *pool) bool {
	return slices.Equal(p.differences(other.fingerprint, other.pageSize), []string{"weights"})
}

// poolsOf returns the pools that serve a model name, oldest first.
func (f *Fleet) poolsOf(name string) []*pool {
	return slices.DeleteFunc(slices.Clone(f.pools), func(p *pool) bool { return p.name != name })
}

// recount brings the counts up to date after a worker's state has changed.
func (p *pool) recount() {
	now := p.fleet.now()
	if p.bareFor(now) == 0 {
		p.lastDecode = now
	}
	p.lastMember = now
	p.gatherNames()
	p.readyPrefill = 0
	for _, w := range p.workers {
		if w.Role == discovery.Prefill && w.state() == adminapi.Ready {
			p.readyPrefill++
		}
	}
	p.readyDecode, p.unfedDecode, p.leavingDecode, p.pausedDecode, p.cordonedDecode = 0, 0, 0, 0, 0
	p.readyRevisions = map[string]bool{}
	var limits Limits
	for _, w := range p.workers {
		switch state := w.state(); {
		case w.Role == discovery.Prefill:
		case state == adminapi.Ready && w.unfed():
			p.unfedDecode++
		case state == adminapi.Ready:
			p.readyDecode++
			p.readyRevisions[w.revision.ID] = true
			if own := limitsOf(w.description); own.Sequence > limits.Sequence {
				limits = own
			}
		case state == adminapi.Draining:
			p.leavingDecode++
		case w.report.GetStateDetail() == feature.StatePaused:
			p.pausedDecode++
		case state == adminapi.Cordoned:
			p.cordonedDecode++
		}
	}
	switch {
	case p.readyDecode > 0:
		p.served, p.limits, p.ending = true, limits, notDrained
	case p.pausedDecode > 0:
		p.served = true
	case p.leavingDecode > 0:
		p.ending = max(p.ending, drained)
	}
}

// bareFor is how long the pool has had no decode worker, nor one that is paused or on its way out.
func (p *pool) bareFor(now time.Duration) time.Duration {
	if p.readyDecode+p.leavingDecode+p.pausedDecode > 0 {
		return 0
	}
	return now - p.lastDecode
}

// obsolete reports that nothing is lost by forgetting the pool. Each weight update leaves one behind.
func (p *pool) obsolete(now time.Duration) bool {
	if len(p.workers)+len(p.tickets) > 0 {
		return false
	}
	replaced := slices.ContainsFunc(p.fleet.poolsOf(p.name), func(other *pool) bool { return other.readyDecode > 0 })
	return replaced || now-p.lastMember > forgetAfter
}
