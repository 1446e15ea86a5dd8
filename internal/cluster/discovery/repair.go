package discovery

import (
	"context"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func (v *View) askRepair() {
	select {
	case v.repairAsked <- struct{}{}:
	default:
	}
}

// keepRepaired repairs whenever that is asked for, until ctx ends.
func (v *View) keepRepaired(ctx context.Context, etcd *clientv3.Client) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-v.repairAsked:
		}
		v.repair(ctx, etcd)
		// Processes with different secrets overwrite each other's records, and must not spin.
		select {
		case <-ctx.Done():
		case <-time.After(retryDelay):
		}
	}
}

// repair writes back the control records that etcd has lost or holds older ones of, and
// removes expired pauses. A failure ends no session, since a full etcd can still be watched.
func (v *View) repair(ctx context.Context, etcd *clientv3.Client) {
	v.mu.Lock()
	models := slices.Collect(maps.Keys(v.controls))
	v.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, model := range models {
		if !v.repairControl(ctx, etcd, model) {
			v.askRepair()
		}
	}
}

func (v *View) repairControl(ctx context.Context, etcd *clientv3.Client, model string) (done bool) {
	stored, err := v.readControl(ctx, etcd, model)
	if err != nil {
		return false
	}
	v.mu.Lock()
	held := v.controls[model]
	v.mu.Unlock()
	if held.pauseExpired() {
		// The smallest step, so that any change that this process has missed still wins.
		held.Pause, held.Serial = nil, held.Serial+1
	}
	if stored.serial >= held.Serial || ofLaterRelease(stored.problem) {
		return true
	}
	written, _ := v.writeControl(ctx, etcd, held.Control, stored.revision) // the caller tries again
	return written
}
