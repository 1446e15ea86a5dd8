package fleet

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/router/internal/api"
)

// errPaused ends the sessions of a model's workers when a pause begins.
var errPaused = errors.New("an operator has paused generation")

func (f *Fleet) paused(name string) bool { return f.controls[name].Pause != nil }

// followControl acts on what has changed in a model's control record.
func (f *Fleet) followControl(name string) {
	before, control := f.controls[name].Pause, f.cfg.Membership.Control(name)
	f.controls[name] = control
	began := control.Pause != nil && (before == nil || before.ID != control.Pause.ID)
	ended := control.Pause == nil && before != nil
	for _, p := range f.poolsOf(name) {
		p.placer.Hold(f.now(), control.Pause != nil)
		if began {
			p.pause(control.Pause)
		} else if ended {
			p.resume()
		}
	}
	if began {
		f.cfg.Log.Info("generation paused", "model", name, "mode", control.Pause.Mode, "limit", control.Pause.Limit)
	} else if ended {
		f.cfg.Log.Info("generation continues", "model", name)
	}
	f.review(name)
}

// pause ends every attempt. Their sequences come back to wait, or to learn that they are aborted.
func (p *pool) pause(pause *discovery.Pause) {
	p.loosen()
	if pause.Mode == adminapi.PauseAbort {
		for t := range p.tickets {
			t.binding = aborted
		}
	}
	for _, w := range p.workers {
		w.cut(errPaused)
	}
	for _, w := range p.waiting {
		w.blame(stage.Operator)
	}
}

// loosen lets the requests that have begun go on under other weights.
func (p *pool) loosen() {
	for t := range p.tickets {
		if t.binding == bound {
			t.binding = loose
		}
	}
}

// resume starts every wait afresh.
func (p *pool) resume() {
	now := p.fleet.now()
	p.lastDecode = now
	for _, w := range p.waiting {
		w.since, w.lastCovered, w.accepted = now, now, true
		w.blame(stage.Worker)
	}
}

// Control returns what operators have asked of a model. An empty name stands for the only one.
func (f *Fleet) Control(model string) (adminapi.Control, error) {
	name, err := f.controlled(model)
	if err != nil {
		return adminapi.Control{}, err
	}
	return describeControl(name, f.cfg.Membership.Control(name)), nil
}

// controlled returns the name of the model that a command is about. It knows a model by its
// record alone too, since that record may be what keeps all of its workers from joining.
func (f *Fleet) controlled(model string) (string, error) {
	revision, err := f.Lookup(model)
	if err == nil {
		return revision.Model.GetName(), nil
	}
	if names := f.cfg.Membership.Controlled(); slices.Contains(names, model) {
		return model, nil
	} else if model == "" && len(names) == 1 && len(f.Listings()) == 0 {
		return names[0], nil
	}
	return "", err
}

// changeControl returns when this router follows the changed record.
func (f *Fleet) changeControl(ctx context.Context, name string, change func(*discovery.Control)) error {
	_, err := f.cfg.Membership.ChangeControl(ctx, name, func(control *discovery.Control) error {
		change(control)
		return nil
	})
	if err != nil {
		return api.Errorf(http.StatusServiceUnavailable, "etcd_unavailable", "the cluster's state cannot be changed: %v", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.followControl(name)
	return nil
}
