package discovery

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Control is what operators have asked of one model's workers and routers.
type Control struct {
	Model string `json:"model"`
	// Serial orders the model's records. It is 0 if there has been none, and may skip numbers.
	Serial uint64 `json:"serial"`
	// Weights is nil if each worker is to keep those that it has.
	Weights *Weights `json:"weights,omitempty"`
	Pause   *Pause   `json:"pause,omitempty"`
}

// Weights names the checkpoint that every worker is to serve.
type Weights struct {
	// Path is a folder, a hub id or id@revision.
	Path string `json:"path"`
	// Version is the operator's name for the weights.
	Version string `json:"version,omitempty"`
	// Digest is what the workers' Fingerprint.weights becomes.
	Digest string `json:"digest"`
}

// Pause stops generation until it is removed, or for Limit at most.
type Pause struct {
	// ID tells a new pause from one that a process has already begun to time.
	ID    string        `json:"id"`
	Mode  string        `json:"mode,omitempty"`
	Limit time.Duration `json:"limit_nanos"`
}

func (c Control) clone() Control {
	if c.Weights != nil {
		c.Weights = new(*c.Weights)
	}
	if c.Pause != nil {
		c.Pause = new(*c.Pause)
	}
	return c
}

func (r *Registry) controlKey(model string) string {
	return r.root + controlFolder + url.PathEscape(model)
}

// heldControl is the newest record of a model that this process has seen.
type heldControl struct {
	Control
	// pauseSeen is when this process first saw the pause's id.
	pauseSeen time.Time
	expiry    *time.Timer
}

func (h heldControl) pauseExpired() bool {
	return h.Pause != nil && time.Since(h.pauseSeen) >= h.Pause.Limit
}

// Control returns a model's record, with no I/O. It leaves out a pause once its limit has
// passed, counted from when this process first saw it.
func (v *View) Control(model string) Control {
	v.mu.Lock()
	defer v.mu.Unlock()
	held := v.controls[model]
	control := held.clone()
	control.Model = model
	if held.pauseExpired() {
		control.Pause = nil
	}
	return control
}

// Controlled lists the models that are paused or have wanted weights, in order of name.
func (v *View) Controlled() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	var names []string
	for name, held := range v.controls {
		if held.Weights != nil || held.Pause != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// putControl takes a record from etcd, unless this process has seen a newer one.
func (v *View) putControl(control Control) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.controls[control.Model]
	if control.Serial < old.Serial {
		v.askRepair()
		return
	}
	if old.expiry != nil {
		old.expiry.Stop()
	}
	held := heldControl{Control: control.clone(), pauseSeen: time.Now()}
	if control.Pause != nil {
		if old.Pause != nil && old.Pause.ID == control.Pause.ID {
			held.pauseSeen = old.pauseSeen
		}
		held.expiry = time.AfterFunc(control.Pause.Limit-time.Since(held.pauseSeen), v.announceExpiry)
	}
	v.controls[control.Model] = held
	v.notify()
}

func (v *View) announceExpiry() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.notify()
	v.askRepair()
}

// ChangeControl stores what change makes of a model's record, and returns the result, which
// the view then shows. It calls change again whenever another process has written first.
// An error from change is returned as it is, and nothing is stored.
func (v *View) ChangeControl(ctx context.Context, model string, change func(*Control) error) (Control, error) {
	if err := v.awaitSettled(ctx); err != nil {
		return Control{}, fmt.Errorf("etcd cannot be reached, so nothing was changed: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	etcd, err := v.registry.dial(ctx)
	if err != nil {
		return Control{}, fmt.Errorf("etcd cannot be reached, so nothing was changed: %w", err)
	}
	defer etcd.Close()
	for {
		stored, err := v.readControl(ctx, etcd, model)
		if err != nil {
			return Control{}, fmt.Errorf("etcd cannot be read, so nothing was changed: %w", err)
		}
		if ofLaterRelease(stored.problem) {
			return Control{}, fmt.Errorf("a later release wrote the record of %q: %w", model, stored.problem)
		}
		control := v.Control(model)
		// The clock puts this change ahead of records that only a cut-off process remembers.
		serial := max(control.Serial+1, uint64(time.Now().UnixMilli()))
		if err := change(&control); err != nil {
			return Control{}, err
		}
		if pause := control.Pause; pause != nil && (pause.ID == "" || pause.Limit <= 0) {
			return Control{}, errors.New("a pause needs an id and a time limit")
		}
		control.Model, control.Serial = model, serial
		written, err := v.writeControl(ctx, etcd, control, stored.revision)
		if err != nil {
			return Control{}, fmt.Errorf("etcd did not confirm the change, which may still take effect: %w", err)
		}
		if written {
			return control, nil
		}
	}
}

// storedControl is what etcd holds under a model's key.
type storedControl struct {
	// revision is 0 if there is nothing, and serial is 0 if there is nothing to trust.
	revision int64
	serial   uint64
	problem  error
}

// readControl also brings the view up to date with what it reads.
func (v *View) readControl(ctx context.Context, etcd *clientv3.Client, model string) (storedControl, error) {
	key := v.registry.controlKey(model)
	reply, err := etcd.Get(ctx, key)
	if err != nil || len(reply.Kvs) == 0 {
		return storedControl{}, err
	}
	var control Control
	stored := storedControl{revision: reply.Kvs[0].ModRevision}
	if stored.problem = v.registry.unseal(key, reply.Kvs[0].Value, &control); stored.problem == nil {
		stored.serial = control.Serial
		v.putControl(control)
	}
	return stored, nil
}

// writeControl stores a record if its key is still at the given revision.
func (v *View) writeControl(ctx context.Context, etcd *clientv3.Client, control Control, revision int64) (written bool, err error) {
	key := v.registry.controlKey(control.Model)
	value, err := v.registry.seal(key, control)
	if err != nil {
		return false, err
	}
	reply, err := etcd.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, value)).Commit()
	if err != nil || !reply.Succeeded {
		return false, err
	}
	v.putControl(control)
	return true, nil
}
