package layout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A rule keeps some packages from using others, also by way of a third.
type rule struct {
	packages, forbidden string
	// direct lets the packages use a third one that does what they may not.
	direct bool
	reason string
}

const (
	workerSide = "prefill decode kvtransfer internal/worker internal/engine/... internal/model/... internal/backend/..."
	routerSide = "router/... internal/placement/..."
	clock      = "time.Now time.Since time.Until time.Sleep time.After time.AfterFunc time.Tick time.NewTimer time.NewTicker"
)

var rules = []rule{
	{
		packages: routerSide, forbidden: workerSide,
		reason: "the router knows text, token ids and load reports, so it can front any worker that speaks the protocol",
	},
	{
		packages: workerSide, forbidden: routerSide,
		reason: "a worker reports facts, and only a router decides where requests go",
	},
	{
		packages: "internal/cluster/... internal/observe/... internal/hf/... internal/grammar/... proto/...", forbidden: routerSide + " " + workerSide,
		reason: "routers and workers share these, so they may bring neither into the other",
	},
	{
		packages: "internal/attach/...", forbidden: routerSide + " " + workerSide,
		reason: "a sidecar reports facts about another program's engine, whatever its architecture",
	},
	{
		packages: routerSide + " " + workerSide, forbidden: "internal/attach/...",
		reason: "only a sidecar speaks an engine's dialect",
	},
	{
		packages: "internal/testkit/standin/...", forbidden: "internal/attach/...",
		reason: "a stand-in checks a driver, so it may not share its reading of the engine",
	},
	{
		packages: "prefill", forbidden: "decode",
		reason: "the two sides of a handoff meet only in kvtransfer",
	},
	{
		packages: "decode", forbidden: "prefill",
		reason: "the two sides of a handoff meet only in kvtransfer",
	},
	{
		packages: "kvtransfer", forbidden: "internal/engine/... internal/model/... internal/backend/...",
		reason: "a transfer moves bytes through Memory, whatever device holds them",
	},
	{
		packages: "internal/model internal/engine/...", forbidden: "internal/backend/... !internal/backend",
		reason: "models and the engine are written once, against the backend's interface",
	},
	{
		packages: "internal/backend/... !internal/backend/golden", forbidden: "internal/model/... internal/engine/... internal/hf/...",
		reason: "a backend runs operations, and knows no architecture, request or file format",
	},
	{
		packages: "internal/engine/...", forbidden: "internal/model/... internal/hf/...",
		reason: "the engine sees token ids and a prepared device, never an architecture or text",
	},
	{
		packages: "internal/placement router/internal/failover internal/engine/scheduler internal/engine/kvcache internal/cli/sim " +
			"internal/attach/ledger internal/devicemodel",
		forbidden: clock + " os/... net/... sync/... log/...", direct: true,
		reason: "these have no clock, I/O or lock, so that the simulator and the seeded tests run the real code in virtual time",
	},
	{
		packages: "... !internal/cluster/discovery/...", forbidden: "go.etcd.io/...", direct: true,
		reason: "etcd stays behind discovery, which keeps its view while etcd is away, so no request waits for it",
	},
	{
		packages: "router prefill decode kvtransfer", forbidden: "internal/cluster/discovery/embedded",
		reason: "a program that imports one of these would have to link etcd's server",
	},
	{
		packages: "... !cmd/... !internal/cli/... !e2e/...", forbidden: "internal/cli/...",
		reason: "commands are built on the services, never the other way round",
	},
	{
		packages: "cmd/baton", forbidden: "testing/... e2e/... internal/testkit/... !internal/testkit/clock router/internal/workertest",
		reason: "the binary holds no test code, but for the virtual clock, on which baton plan runs",
	},
}

func (r rule) breaches(g graph) (found []string) {
	for _, pkg := range g.packages() {
		if !matches(r.packages, pkg) {
			continue
		}
		for _, chain := range g.chains(pkg) {
			if matches(r.forbidden, chain[len(chain)-1]) && (!r.direct || len(chain) == 2) {
				found = append(found, fmt.Sprintf("%s is forbidden: %s", strings.Join(chain, " → "), r.reason))
			}
		}
	}
	return found
}

func breaches(g graph) (found []string) {
	for _, r := range rules {
		found = append(found, r.breaches(g)...)
	}
	return found
}

func TestNoPackageCrossesABoundary(t *testing.T) {
	for _, breach := range breaches(readGraph(t)) {
		t.Error(breach)
	}
}

// A package that moves would otherwise slip out of its rules.
func TestRulesNamePackagesThatExist(t *testing.T) {
	g := readGraph(t)
	for _, r := range rules {
		for pattern := range strings.FieldsSeq(r.packages + " " + r.forbidden) {
			pattern = strings.TrimPrefix(pattern, "!")
			outside := matches(clock+" os/... net/... sync/... log/... testing/... go.etcd.io/...", pattern)
			if !outside && !slices.ContainsFunc(g.packages(), func(pkg string) bool { return matches(pattern, pkg) }) {
				t.Errorf("no package matches %s", pattern)
			}
		}
	}
}

func TestAPlantedImportIsFound(t *testing.T) {
	if g := readGraph(t); !slices.Contains(g["internal/engine"], "time.Now") {
		t.Error("the graph lacks the engine's use of the clock")
	}
	for _, planted := range []struct{ pkg, uses, want string }{
		{"router/internal/relay", "internal/engine/kvcache", "router/internal/relay → internal/engine/kvcache is forbidden"},
		{"internal/bom", "internal/backend/host", "internal/placement/profile → internal/bom → internal/backend/host is forbidden"},
		{"internal/model", "internal/backend/cpu", "written once"},
		{"router/internal/failover", "time.Now", "virtual time"},
		{"router/internal/fleet", "go.etcd.io/etcd/client/v3", "behind discovery"},
		{"internal/worker", "internal/model/modeltest", "no test code"},
	} {
		g := readGraph(t)
		g[planted.pkg] = append(g[planted.pkg], planted.uses)
		if got := strings.Join(breaches(g), "\n"); !strings.Contains(got, planted.want) {
			t.Errorf("%s uses %s: got %q, want %q in it", planted.pkg, planted.uses, got, planted.want)
		}
	}
}
