package member

import (
	"cmp"
	"context"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/version"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Offer is what a node serves during one membership.
type Offer struct {
	Role discovery.Role
	// Description lacks only the worker's id.
	Description *batonv1.DescribeResponse
	TextFiles   map[string][]byte
	// Watch begins one router's load reports.
	Watch func() Reporter
}

// membership is the worker's time in the cluster under one id. Routers rely on what Describe
// says of an id never changing, so a worker that serves anything else begins another membership.
type membership struct {
	discovery.Member
	offer Offer
	// left is closed by leave, which withdraws the registration and ends the load streams.
	left  <-chan struct{}
	leave context.CancelFunc

	// The rest is guarded by the state's lock.

	phase phase
	// lost says that the engine is gone. The phase is then drained.
	lost bool
	// holds counts the open HoldDrain calls.
	holds int
	// reportedTo has the ids of the routers that have been sent a load report.
	reportedTo map[string]bool
}

type phase int

const (
	serving phase = iota
	// updating is a drain for new weights. It goes back to serving if they are no longer wanted.
	updating
	// drained is final: the membership takes no attempt and no hold.
	drained
)

// Join registers the node, in the place of any earlier membership. It is called from Backend.Live.
func (n *Node) Join(offer Offer) discovery.Member { return n.join(offer).Member }

func (n *Node) join(offer Offer) *membership {
	if n.state.current() != nil || n.id.Load() == nil {
		n.id.Store(new(discovery.NewID(offer.Role)))
	}
	offer.Description = proto.CloneOf(offer.Description)
	offer.Description.WorkerId = *n.id.Load()
	m := &membership{Member: n.record(offer), offer: offer, reportedTo: map[string]bool{}}
	ctx, leave := context.WithCancel(n.alive)
	m.left, m.leave = ctx.Done(), leave

	var earlier *membership
	n.state.update(func() {
		earlier, n.state.member = n.state.member, m
		n.followPause()
	})
	n.parts.Go(func() error { return n.Registry.Register(ctx, m.Member) })
	if earlier != nil {
		earlier.leave()
		n.Log.Info("joining again", "earlier_id", earlier.ID, "weight_version", offer.Description.GetModel().GetWeightVersion())
	}
	return m
}

func (n *Node) record(offer Offer) discovery.Member {
	host, _ := os.Hostname() // only shown to operators
	member := discovery.Member{
		ID: offer.Description.GetWorkerId(), Role: offer.Role, Model: offer.Description.GetModel().GetName(),
		Address:    advertised(n.sockets.grpc, n.cfg.AdvertiseHost),
		MetricsURL: "http://" + advertised(n.sockets.metrics, n.cfg.AdvertiseHost) + "/metrics",
		Host:       host, PID: os.Getpid(), Version: version.String(),
	}
	if n.sockets.kv != nil {
		member.KVAddress = advertised(n.sockets.kv, cmp.Or(n.cfg.KVAdvertiseHost, n.cfg.AdvertiseHost))
	}
	return member
}

// Current returns the latest membership's record and description. Before the first, both are zero.
func (n *Node) Current() (discovery.Member, *batonv1.DescribeResponse) {
	if m := n.state.current(); m != nil {
		return m.Member, m.offer.Description
	}
	return discovery.Member{}, nil
}

// routersReturn is how long a worker that has joined again waits for the routers to find it.
const routersReturn = 5 * time.Second

// Rejoin is Join, and returns when the routers that watched the worker do so again.
func (n *Node) Rejoin(ctx context.Context, offer Offer) {
	routers := n.watchers.routerIDs(func(*watcher) bool { return true })
	m := n.join(offer)
	// A router may have stopped meanwhile, so running out of time is no error.
	ctx, cancel := context.WithTimeout(ctx, routersReturn)
	defer cancel()
	_, _ = n.View.Await(ctx, m.ID)
	for _, id := range routers {
		_ = n.state.await(ctx, func() bool { return m.reportedTo[id] })
	}
}

// WithdrawIfUnseen ends the membership of a worker that no router has used yet.
func (n *Node) WithdrawIfUnseen() (withdrawn bool) {
	s := n.state
	s.update(func() {
		if withdrawn = !s.watched; withdrawn {
			s.withdraw(errDraining)
		}
	})
	return withdrawn
}

// Abandon ends the membership of a worker whose engine is gone, and returns the number of
// attempts that end with it.
func (n *Node) Abandon() (ended int) {
	s := n.state
	s.update(func() {
		s.member.lost, s.stalled = true, false
		ended = s.withdraw(errLost)
	})
	return ended
}

// withdraw is called under the lock. The node is then as if it had never been ready.
func (s *state) withdraw(why error) (ended int) {
	s.member.phase, s.watched, s.joined = drained, false, false
	s.member.leave()
	return s.endAttempts(why)
}
