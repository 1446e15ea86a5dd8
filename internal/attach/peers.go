package attach

import (
	"sync"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// peers has a decode sidecar's connections to prefill sidecars, by their ids.
type peers struct {
	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

func (p *peers) client(member discovery.Member, options func() []grpc.DialOption) (batonv1.HandoffServiceClient, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns[member.ID] == nil {
		conn, err := grpc.NewClient("passthrough:///"+member.Address, options()...)
		if err != nil {
			return nil, err
		}
		if p.conns == nil {
			p.conns = map[string]*grpc.ClientConn{}
		}
		p.conns[member.ID] = conn
	}
	return batonv1.NewHandoffServiceClient(p.conns[member.ID]), nil
}

// keep closes the connections to all other workers.
func (p *peers) keep(wanted func(id string) bool) {
	var unwanted []*grpc.ClientConn
	p.mu.Lock()
	for id, conn := range p.conns {
		if !wanted(id) {
			unwanted = append(unwanted, conn)
			delete(p.conns, id)
		}
	}
	p.mu.Unlock()
	for _, conn := range unwanted {
		_ = conn.Close() // it fails only if it is closed already
	}
}
