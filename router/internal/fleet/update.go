package fleet

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
)

// returnTimeout is how long a worker that has left in order to take new weights may stay away.
const returnTimeout = 10 * time.Second

// Update is a weight update that has ended well.
type Update struct {
	Version string
	Workers int
}

// UpdateWeights has every worker of a model check a checkpoint, makes that the wanted weights,
// and returns when all have them. The workers follow the record by themselves, so the update
// goes on if ctx ends or this router dies. An empty version is named after the weights.
func (f *Fleet) UpdateWeights(ctx context.Context, model, path, version string) (Update, error) {
	name, err := f.controlled(model)
	if err != nil {
		return Update{}, err
	}
	if err := f.refuseAttached(name, "given new weights"); err != nil {
		return Update{}, err
	}
	digest, err := f.checkWeights(ctx, name, path)
	if err != nil {
		return Update{}, err
	}
	wanted := discovery.Weights{Path: path, Version: cmp.Or(version, shortDigest(digest)), Digest: digest}
	progress := &progress{fleet: f, name: name, wanted: wanted, updating: map[string]sighting{}}
	if err := f.changeControl(ctx, name, func(control *discovery.Control) { control.Weights = &wanted }); err != nil {
		return Update{}, err
	}
	f.cfg.Log.Info("new weights are wanted", "model", name, "path", path, "version", wanted.Version)
	if !f.await(ctx, progress.ended) {
		return Update{}, context.Cause(ctx)
	}
	return Update{Version: wanted.Version, Workers: progress.updated}, progress.err
}

// ForgetWeights lets workers that start from now on serve their own --model. Those that run keep what they have.
func (f *Fleet) ForgetWeights(ctx context.Context, model string) (adminapi.Control, error) {
	name, err := f.controlled(model)
	if err == nil {
		err = f.changeControl(ctx, name, func(control *discovery.Control) { control.Weights = nil })
	}
	return describeControl(name, f.cfg.Membership.Control(name)), err
}

// checkWeights returns the digest that all of a model's workers find at the path.
func (f *Fleet) checkWeights(ctx context.Context, name, path string) (string, error) {
	f.mu.Lock()
	workers := f.reachable(name)
	f.mu.Unlock()
	if at := slices.IndexFunc(workers, func(w *worker) bool { return !w.has(feature.UpdateWeights) }); at >= 0 {
		return "", api.Errorf(http.StatusConflict, "older_release", "%s is of a release that cannot update its weights: upgrade it first", workers[at].ID)
	}
	digests := make([]string, len(workers))
	checks, ctx := errgroup.WithContext(ctx)
	for i, w := range workers {
		checks.Go(func() (err error) {
			digests[i], err = w.checkWeights(ctx, path)
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return "", err
	}
	digests = slices.Compact(slices.DeleteFunc(digests, func(digest string) bool { return digest == "" }))
	switch len(digests) {
	case 0:
		return "", noWorker("no worker of the model %q has joined, so none can check the weights. If they cannot read the wanted "+
			"ones: pause, call DELETE /admin/weights, wait for them to join, update, and continue", name)
	case 1:
		return digests[0], nil
	}
	return "", api.Invalid("model_path", "the workers find different weights at %q: is it still being written, or not the same folder on each machine?", path)
}

// checkWeights returns no digest for a worker that has left meanwhile. If it returns, it
// checks the wanted weights by itself.
func (w *worker) checkWeights(ctx context.Context, path string) (string, error) {
	checked, err := w.rollouts.CheckWeights(ctx, &batonv1.CheckWeightsRequest{Path: path})
	switch message := status.Convert(err).Message(); {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case status.Code(err) == codes.InvalidArgument:
		return "", api.Invalid("model_path", "%s cannot take these weights, and nothing has changed: %s", w.ID, message)
	case err == nil, status.Code(err) == codes.Unavailable, status.Code(err) == codes.Canceled:
		return checked.GetDigest(), nil
	default:
		return "", api.Errorf(http.StatusBadGateway, "worker_error", "%s could not check the weights, and nothing has changed: %s", w.ID, message)
	}
}

// progress follows the workers through an update.
type progress struct {
	fleet  *Fleet
	name   string
	wanted discovery.Weights
	// updating has the workers last seen without the weights. They return under a new id, so
	// the key is the address.
	updating map[string]sighting

	updated int
	err     error
}

type sighting struct {
	id string
	at time.Duration
	// stopping says that the worker was draining in order to exit.
	stopping bool
}

// ended is called with the fleet's mutex held.
func (p *progress) ended() bool {
	f, now := p.fleet, p.fleet.now()
	if current := f.controls[p.name].Weights; current == nil || *current != p.wanted {
		p.err = api.Errorf(http.StatusConflict, "update_superseded", "the wanted weights were changed again before all workers had %q", p.wanted.Version)
		return true
	}
	p.updated = 0
	for _, w := range f.reachable(p.name) {
		model, problem := w.revision.Model, w.report.GetWeightsProblem()
		switch {
		case w.attached():
		case model.GetFingerprint().GetWeights() == p.wanted.Digest && model.GetWeightVersion() == p.wanted.Version:
			delete(p.updating, w.Address)
			p.updated++
		case problem.GetDigest() == p.wanted.Digest && problem.GetVersion() == p.wanted.Version:
			return p.fail("%s keeps its old weights and will try again: %s", w.ID, problem.GetMessage())
		case !w.has(feature.UpdateWeights):
			return p.fail("%s has joined, and is of a release that cannot update its weights", w.ID)
		default:
			stopping := w.report.GetState() == batonv1.WorkerState_WORKER_STATE_DRAINING && w.report.GetStateDetail() != feature.StateUpdating
			p.updating[w.Address] = sighting{id: w.ID, at: now, stopping: stopping}
		}
	}
	var lost string
	for address, last := range p.updating {
		switch {
		case last.stopping && last.at < now:
			delete(p.updating, address)
		case now-last.at < returnTimeout:
			return false
		default:
			lost = last.id
		}
	}
	if lost != "" {
		return p.fail("%s has left the cluster without them: see its log", lost)
	}
	f.adopted[p.name] = p.wanted
	return true
}

func (p *progress) fail(format string, args ...any) (ended bool) {
	p.err = api.Errorf(http.StatusBadGateway, "worker_error", "the weights %q are wanted, but %s", p.wanted.Version, fmt.Sprintf(format, args...))
	return true
}
