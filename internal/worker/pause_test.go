package worker

import (
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
	"github.com/baton-serving/baton/internal/cluster/feature"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestAPauseEndsAndDeclinesAttempts(t *testing.T) {
	etcd, err := embedded.Start(embedded.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Close)
	w := start(t, Config{Discovery: discovery.Config{Endpoints: []string{etcd.Endpoint()}}})
	if err := w.registry.MarkNew(t.Context()); err != nil {
		t.Fatal(err)
	}
	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	following.Go(func() { w.View.Run(t.Context()) })
	following.Go(func() { w.followCluster(t.Context()) })
	pauseFor := func(limit time.Duration) {
		_, err := w.View.ChangeControl(t.Context(), w.cfg.ServedModelName, func(control *discovery.Control) error {
			control.Pause = &discovery.Pause{ID: limit.String(), Limit: limit}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}

	accepted, open := w.stuck()
	pauseFor(time.Hour)
	w.want(accepted, codes.FailedPrecondition)
	open()
	w.want(w.generate(lastResort("late"), discard), codes.FailedPrecondition)
	if report := w.report(); report.GetState() != batonv1.WorkerState_WORKER_STATE_CORDONED || report.GetStateDetail() != feature.StatePaused {
		t.Errorf("a paused worker reports %v, %q", report.GetState(), report.GetStateDetail())
	}
	pauseFor(time.Millisecond)
	w.eventually("the pause runs out", func() bool { return w.report().GetState() == batonv1.WorkerState_WORKER_STATE_READY })
	w.want(w.generate(attempt("after", 4), discard), codes.OK)
}

func TestReportsNameTheRoutersThatCannotPause(t *testing.T) {
	w := start(t, Config{})
	w.watchers.add(&batonv1.WatchLoadRequest{RouterId: "new", Features: &batonv1.Features{Names: []string{feature.Pause}}})
	w.watchers.add(&batonv1.WatchLoadRequest{RouterId: "old"})
	if got := w.report().GetRoutersWithoutPause(); !slices.Equal(got, []string{"old"}) {
		t.Errorf("got %v", got)
	}
}
