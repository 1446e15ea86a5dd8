// Package kvtransfer moves KV pages from a prefill worker to a decode worker.
//
// The [Receiver] reserves pages and calls the [Sender]'s Bootstrap over gRPC. It then
// attaches one or more pooled TCP connections, on which the sender streams pages while it
// is still computing. Only the receiver writes its pages, and only inside
// [Incoming.Receive], so they can be freed as soon as that returns, whatever the peer does.
package kvtransfer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Memory is the pages of one layer group. Both methods call move one or more times, with
// regions that together are the given pages of one layer, in order.
type Memory interface {
	Export(layer int, pages []int32, move func(regions [][]byte) error) error
	Import(layer int, pages []int32, move func(regions [][]byte) error) error
}

// Group is a set of layers that share a page table.
type Group struct {
	Memory  Memory
	Layers  int
	KVHeads int
	// PageBytes is the size of one page in one layer.
	PageBytes int
}

// Pages is a run of a sequence's pages in one group.
type Pages struct {
	// First counts pages from the start of the sequence.
	First int
	// IDs says where the pages are in the group's memory.
	IDs []int32
}

// Config is what both ends need.
type Config struct {
	Groups []Group
	// Fingerprint must be equal at both ends.
	Fingerprint *batonv1.Fingerprint
	// CurrentFingerprint, unless nil, is asked at each handshake in place of Fingerprint. It is
	// for a worker whose weights change, which they may only while it has no transfer.
	CurrentFingerprint func() *batonv1.Fingerprint
	// Secure, unless nil, authenticates a new connection and may wrap it.
	Secure func(ctx context.Context, conn net.Conn) (net.Conn, error)
	// Silence is how long a peer may send nothing before it counts as frozen. The default is 4 s.
	Silence time.Duration
}

func (c Config) withDefaults() Config {
	c.Silence = cmp.Or(c.Silence, 4*time.Second)
	if c.CurrentFingerprint == nil {
		c.CurrentFingerprint = func() *batonv1.Fingerprint { return c.Fingerprint }
	}
	if c.Secure == nil {
		c.Secure = func(_ context.Context, conn net.Conn) (net.Conn, error) { return conn, nil }
	}
	return c
}

// beatsPerSilence leaves room for several late beats.
const beatsPerSilence = 8

func (c Config) heartbeat() time.Duration { return c.Silence / beatsPerSilence }

// secure runs Secure within Silence, and closes the connection if it fails.
func (c Config) secure(ctx context.Context, raw net.Conn) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Silence)
	defer cancel()
	conn, err := c.Secure(ctx, raw)
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("authenticate %s: %w", raw.RemoteAddr(), err)
	}
	return conn, nil
}
