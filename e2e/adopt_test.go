package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// askForWeights begins an update, and returns a function that waits for its result.
func askForWeights(t *testing.T, r *harness.Router, folder, version string) (wait func() error) {
	result := make(chan error, 1)
	go func() {
		reply, err := r.Do(t.Context(), http.MethodPost, "/update_weights_from_disk", harness.JSON{"model_path": folder, "weight_version": version})
		if err == nil {
			err = reply.Close()
		}
		result <- err
	}()
	return func() error { return <-result }
}

// awaitProcess waits until the router lists a process, under whichever id, as the test wants it.
func awaitProcess(t *testing.T, r *harness.Router, p *harness.Process, wanted func(adminapi.Worker) bool) (found adminapi.Worker) {
	t.Helper()
	harness.Eventually(t, func() error {
		var listed adminapi.Workers
		r.Call(http.MethodGet, "/admin/workers", nil, &listed)
		for _, found = range listed.Workers {
			if found.PID == p.PID() && wanted(found) {
				return nil
			}
		}
		return fmt.Errorf("the workers are %+v", listed.Workers)
	})
	return found
}

func readyWith(version string) func(adminapi.Worker) bool {
	return func(w adminapi.Worker) bool { return w.State == adminapi.Ready && w.WeightVersion == version }
}

func shortRequest() harness.JSON { return harness.Completion(harness.Prompt(1, 50), 8) }

func TestNewWorkersAdoptTheWantedWeightsEvenAfterEtcdWasEmptied(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	folder := harness.OtherWeights(t, c.Model, 1)
	want := reference(t, "--model="+folder).Complete(shortRequest())
	first, r := c.Decode(), c.Router()
	succeeds(t, askForWeights(t, r, folder, "1")())
	first.Kill()

	// Only the router remembers the weights, and it is slow to write them back.
	thaw := r.Freeze()
	c.EmptyEtcd()
	second := startProbed(t, c)
	harness.Await(t, "the worker has started", func() bool { return second.check("/health", http.StatusOK, "") == nil })
	thaw()
	second.awaitReady(t)
	awaitProcess(t, r, second.Process, readyWith("1"))
	same(t, r.Complete(shortRequest()), want)

	// This one's answer is right only if its KV is of the new weights too.
	awaitProcess(t, r, c.Start(discovery.Prefill), readyWith("1"))
	r.Call(http.MethodPost, "/flush_cache", nil, nil)
	got := r.Complete(shortRequest())
	if same(t, got, want); got.Timings.Worker("prefill_transfer") == "" {
		t.Errorf("the request was not split: %+v", got.Timings)
	}
}

func TestWorkerThatCannotAdoptSaysWhyAndKeepsTrying(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	folder := harness.OtherWeights(t, c.Model, 1)
	c.Decode()
	r := c.Router()
	succeeds(t, askForWeights(t, r, folder, "1")())

	away := filepath.Join(t.TempDir(), "away")
	succeeds(t, os.Rename(folder, away))
	w := startProbed(t, c)
	w.awaitUnready(t, "no such folder; DELETE /admin/weights")
	succeeds(t, os.Rename(away, folder))
	awaitProcess(t, r, w.Process, readyWith("1"))

	succeeds(t, os.Rename(folder, away))
	w = startProbed(t, c)
	w.awaitUnready(t, "no such folder")
	r.Call(http.MethodDelete, "/admin/weights", nil, nil)
	awaitProcess(t, r, w.Process, readyWith(""))
}

func TestWorkerDoesNotTrustAnEmptiedEtcd(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.EmptyEtcd()
	began := time.Now()
	w := startProbed(t, c)
	w.awaitReady(t)
	if took := time.Since(began); took < 3*time.Second {
		t.Errorf("it joined after %v, before others could write the wanted weights back", took)
	}

	// The record comes back later still. No router has used the worker, so it withdraws.
	view := c.Registry().NewView()
	var viewing sync.WaitGroup
	viewing.Go(func() { view.Run(t.Context()) })
	t.Cleanup(viewing.Wait)
	_, err := view.ChangeControl(t.Context(), harness.ModelName, func(control *discovery.Control) error {
		control.Weights = &discovery.Weights{Path: filepath.Join(t.TempDir(), "none"), Version: "1", Digest: "other"}
		return nil
	})
	succeeds(t, err)
	w.awaitUnready(t, "no such folder")
	harness.Await(t, "it has withdrawn", func() bool { members, _ := view.Snapshot(); return len(members) == 0 })
	w.Stop()
}

// heldUpdate is a cluster whose only worker has verified new weights, and is draining for them.
type heldUpdate struct {
	*harness.Cluster
	r       *harness.Router
	w       *harness.Worker
	folder  string
	before  harness.Answer
	release func()
	result  func() error
}

func startHeldUpdate(t *testing.T) heldUpdate {
	t.Helper()
	c := harness.New(t)
	u := heldUpdate{Cluster: c, w: c.Decode(), r: c.Router(), folder: harness.OtherWeights(t, c.Model, 1)}
	u.before = u.r.Complete(shortRequest())

	guard, err := auth.New(auth.Config{Secret: harness.Secret})
	succeeds(t, err)
	conn, err := grpc.NewClient(u.w.Address, guard.DialOptions()...)
	succeeds(t, err)
	t.Cleanup(func() { conn.Close() })
	// A stream is on its way when NewStream returns, which a unary call does not tell.
	ctx, cancel := context.WithCancel(t.Context())
	u.release = cancel
	hold, err := conn.NewStream(ctx, &grpc.StreamDesc{}, batonv1.RolloutService_HoldDrain_FullMethodName)
	succeeds(t, err)
	succeeds(t, hold.SendMsg(&batonv1.HoldDrainRequest{WorkerId: u.w.ID}))

	u.result = sync.OnceValue(askForWeights(t, u.r, u.folder, "1"))
	probesOf(u.w).awaitUnready(t, "updating_weights")
	return u
}

func TestUpdateSurvivesWhatHappensDuringItsDrain(t *testing.T) {
	t.Parallel()
	t.Run("SIGTERM", func(t *testing.T) {
		t.Parallel()
		u := startHeldUpdate(t)
		u.w.Signal(syscall.SIGTERM)
		probesOf(u.w).awaitUnready(t, "draining")
		u.release()
		exitsCleanly(t, u.w.Process)
		if strings.Contains(u.w.Output(), "weights replaced") {
			t.Error("a stopping worker went on with its update")
		}
	})
	t.Run("folder deleted", func(t *testing.T) {
		t.Parallel()
		u := startHeldUpdate(t)
		away := filepath.Join(t.TempDir(), "away")
		succeeds(t, os.Rename(u.folder, away))
		u.release()
		if err := u.result(); !strings.Contains(fmt.Sprint(err), "no such folder") {
			t.Errorf("the update ended with %v", err)
		}
		awaitProcess(t, u.r, u.w.Process, readyWith(""))
		same(t, u.r.Complete(shortRequest()), u.before)
		succeeds(t, os.Rename(away, u.folder))
		awaitProcess(t, u.r, u.w.Process, readyWith("1"))
	})
	t.Run("folder rewritten", func(t *testing.T) {
		t.Parallel()
		u := startHeldUpdate(t)
		rewriteWeights(t, u.folder)
		u.release()
		if err := u.result(); !strings.Contains(fmt.Sprint(err), "holds other weights") {
			t.Errorf("the update ended with %v", err)
		}
		same(t, u.r.Complete(shortRequest()), u.before)
	})
	t.Run("failure half way", func(t *testing.T) {
		t.Parallel()
		u := startHeldUpdate(t)
		// With its old time, the file shows that it has changed only as it is copied.
		file := filepath.Join(u.folder, "model.safetensors")
		info, err := os.Stat(file)
		succeeds(t, err)
		rewriteWeights(t, u.folder)
		succeeds(t, os.Chtimes(file, info.ModTime(), info.ModTime()))
		u.release()
		if status := u.w.Wait(); status != 1 || !strings.Contains(u.w.Output(), "failed half way") {
			t.Errorf("exit status %d", status)
		}
		u.r.AwaitState(u.w.ID, "")
	})
	t.Run("newer record", func(t *testing.T) {
		t.Parallel()
		u := startHeldUpdate(t)
		newer := askForWeights(t, u.r, harness.OtherWeights(t, u.Model, 2), "2")
		awaitLog(t, u.w.Process, "version=2")
		u.release()
		succeeds(t, newer())
		if n := strings.Count(u.w.Output(), "weights replaced"); n != 1 {
			t.Errorf("the weights were replaced %d times", n)
		}
	})
	t.Run("etcd away", func(t *testing.T) {
		t.Parallel()
		u := startHeldUpdate(t)
		u.Etcd.Retarget("")
		u.Etcd.Cut()
		probesOf(u.w).awaitReady(t)
		u.release()
		u.r.AwaitState(u.w.ID, "ready")
		same(t, u.r.Complete(shortRequest()), u.before)
		u.EmptyEtcd()
		awaitProcess(t, u.r, u.w.Process, readyWith("1"))
	})
}

func rewriteWeights(t *testing.T, folder string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.OtherWeights(t, folder, 9), "model.safetensors"))
	succeeds(t, err)
	harness.WriteFile(t, folder, "model.safetensors", string(data))
}

func TestWorkerServesUntilItsTurnAndNeedsNoneUnderAPause(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	w, r := c.Decode(), c.Router()
	before := r.Complete(shortRequest())
	turn := c.Registry().AwaitTurn(t.Context(), discovery.Member{ID: "another", Role: discovery.Decode, Model: harness.ModelName})
	defer turn.End()
	<-turn.Taken()

	updated := askForWeights(t, r, harness.OtherWeights(t, c.Model, 1), "1")
	awaitLog(t, w.Process, "waiting for this worker's turn")
	same(t, r.Complete(shortRequest()), before)

	admin(r, w, "cordon", "cordoned")
	r.Call(http.MethodPost, "/pause_generation", harness.JSON{}, nil)
	succeeds(t, updated())
	probesOf(w).awaitUnready(t, "paused")
	r.Call(http.MethodPost, "/continue_generation", harness.JSON{}, nil)
	probesOf(w).awaitUnready(t, "cordoned")
	if now := awaitProcess(t, r, w.Process, func(w adminapi.Worker) bool { return w.WeightVersion == "1" }); now.ID == w.ID || now.Address != w.Address {
		t.Errorf("%s at %s is back as %s at %s", w.ID, w.Address, now.ID, now.Address)
	}
}
