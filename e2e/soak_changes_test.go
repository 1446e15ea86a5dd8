//go:build soak

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

const soakTeams = `version: 1
tenants:
  - {name: light, keys: [light-key], weight: 4}
  - {name: greedy, keys: [greedy-key], max_concurrent: 16}
`

// changes rolls and updates the model of a cluster that two teams share.
type changes struct {
	*soak
	oracle *oracle
	// serving is what the lasting workers have.
	serving *knownModel
	updates int
}

func soakChanges(t *testing.T) {
	c := &changes{soak: newSoak(t)}
	c.oracle = newOracle(t, c.Model)
	c.serving = c.oracle.models[0]
	c.router = c.Router(defaultPlacement, "--admin-key=operator", "--tenants-file="+harness.WriteFile(t, t.TempDir(), "teams.yaml", soakTeams))
	c.router.Key = "light-key"
	c.start = func(role discovery.Role) *harness.Worker {
		pool := fmt.Sprint("--max-total-tokens=", 3072+harness.PageSize*c.random.IntN(128)) // pools of unequal sizes
		if role == discovery.Prefill {
			return c.Prefill(pool)
		}
		return c.Decode(pool)
	}
	c.startWorkers()
	c.load = func() *harness.Load {
		return c.router.StartLoadFunc(8, func(ctx context.Context, i int) (harness.Answer, error) {
			return c.oracle.ask(ctx, c.router.Client, question(i))
		})
	}

	// The one roll of every worker comes first, since memory is watched in processes that last.
	c.running = c.load()
	c.running.AwaitMore(8)
	c.serving = c.another()
	c.roll(c.serving, 0, 1, 2, 3)
	c.running.Stop()

	c.events = []event{
		{"roll", c.rollAndReturn}, {"update", c.update}, {"paused update", c.updateInAPause}, {"neighbour", c.flood},
		{"kill", c.kill}, {"freeze", c.freeze}, {"etcd", c.Etcd.Cut},
	}
	c.measure()
	t.Logf("%d answers went on under new weights after a pause, and %d chats had no max_tokens", c.oracle.crossed.Load(), c.oracle.chats.Load())
	if c.oracle.crossed.Load() == 0 {
		t.Error("no answer crossed a pause")
	}
}

// another picks a model that is not being served.
func (c *changes) another() *knownModel {
	others := slices.DeleteFunc(slices.Clone(c.oracle.models), func(m *knownModel) bool { return m == c.serving })
	return others[c.random.IntN(len(others))]
}

// roll replaces some workers, one at a time and in any order, by workers of a model.
func (c *changes) roll(to *knownModel, workers ...int) {
	c.router.Call(http.MethodDelete, "/admin/weights", nil, nil) // or new workers would take the last update
	c.Model = to.dir
	for _, i := range c.random.Perm(len(workers)) {
		c.replace(workers[i])
		c.running.AwaitMore(8)
	}
}

// rollAndReturn rolls half of the workers, and then rolls them back. On the way back, the decode
// worker that stops is the last of its fingerprint.
func (c *changes) rollAndReturn() {
	c.roll(c.another(), 2, 3)
	c.roll(c.serving, 2, 3)
	c.expectServing()
}

func (c *changes) update() {
	c.putInPlace()
	c.expectServing()
}

func (c *changes) updateInAPause() {
	// This answer is long enough to be under way when the pause comes.
	request := harness.Completion(harness.Prompt(c.random.Int(), 40), 2500, streamed())
	long := c.router.Begin(c.t.Context(), request)
	harness.Await(c.t, "the long answer has begun", func() bool { return long.Received() > 0 })

	c.router.Call(http.MethodPost, "/pause_generation", harness.JSON{"mode": "retract"}, nil)
	c.putInPlace()
	c.sleepUpTo(time.Second)
	c.router.Call(http.MethodPost, "/continue_generation", harness.JSON{}, nil)

	if err := c.oracle.verify(c.t.Context(), request, result(c.t, long)); err != nil {
		c.t.Fatal(err)
	}
	c.expectServing()
}

// putInPlace leaves --model as it is, so a worker that is started later has to take the update by itself.
func (c *changes) putInPlace() {
	c.serving = c.another()
	c.updates++
	version := c.serving.version(c.updates)
	c.router.Call(http.MethodPost, "/update_weights_from_disk", harness.JSON{"model_path": c.serving.dir, "weight_version": version}, nil)
}

// expectServing fails if any worker still answers with other weights.
func (c *changes) expectServing() {
	for i := range 4 {
		got, err := c.oracle.ask(c.t.Context(), c.router.Client, question(i))
		if err != nil || got.Fingerprint != c.serving.fingerprint {
			c.t.Fatalf("got an answer from %s, want %s: %v", got.Fingerprint, c.serving.fingerprint, err)
		}
	}
}
