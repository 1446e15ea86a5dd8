package member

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
	n := start(t, Config{Discovery: discovery.Config{Endpoints: []string{etcd.Endpoint()}}})
	if err := n.Registry.MarkNew(t.Context()); err != nil {
		t.Fatal(err)
	}
	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	following.Go(func() { n.followCluster(t.Context()) })
	pauseFor := func(limit time.Duration) {
		_, err := n.View.ChangeControl(t.Context(), "model", func(control *discovery.Control) error {
			control.Pause = &discovery.Pause{ID: limit.String(), Limit: limit}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}

	accepted, finish := n.begin(ordinary())
	pauseFor(time.Hour)
	n.want(accepted, codes.FailedPrecondition)
	finish()
	n.want(n.run(lastResort()), codes.FailedPrecondition)
	if report := n.report(); report.GetState() != batonv1.WorkerState_WORKER_STATE_CORDONED || report.GetStateDetail() != feature.StatePaused {
		t.Errorf("a paused worker reports %v, %q", report.GetState(), report.GetStateDetail())
	}
	pauseFor(time.Millisecond)
	n.eventually("the pause runs out", func() bool { return n.report().GetState() == batonv1.WorkerState_WORKER_STATE_READY })
	n.want(n.run(ordinary()), codes.OK)
}

func TestReportsNameTheRoutersThatCannotPause(t *testing.T) {
	n := start(t, Config{})
	n.watchers.add(&batonv1.WatchLoadRequest{RouterId: "new", Features: &batonv1.Features{Names: []string{feature.Pause}}})
	n.watchers.add(&batonv1.WatchLoadRequest{RouterId: "old"})
	if got := n.report().GetRoutersWithoutPause(); !slices.Equal(got, []string{"old"}) {
		t.Errorf("got %v", got)
	}
}
