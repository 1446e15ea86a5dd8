package kvtransfer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// staged moves a memory's pages through a buffer. The copy between the two calls bus first.
type staged struct {
	*memory
	bus func(layer int) error

	calls, mostCalls atomic.Int32
}

// stage makes the first group of cfg a staged one.
func stage(cfg Config, bus func(layer int) error) *staged {
	s := &staged{memory: memoryOf(cfg.Groups[0]), bus: bus}
	cfg.Groups[0].Memory = s
	return s
}

func (*staged) Staged() {}

func (s *staged) enter() (leave func()) {
	if calls := s.calls.Add(1); calls > s.mostCalls.Load() {
		s.mostCalls.Store(calls)
	}
	return func() { s.calls.Add(-1) }
}

func (s *staged) Export(layer int, ids []int32, move func([][]byte) error) error {
	defer s.enter()()
	if err := s.bus(layer); err != nil {
		return err
	}
	return s.memory.Export(layer, ids, move)
}

func (s *staged) Import(layer int, ids []int32, move func([][]byte) error) error {
	defer s.enter()()
	buffer := &memory{data: make([]byte, len(ids)*s.pageBytes), pageBytes: s.pageBytes, batch: s.batch}
	if err := buffer.Import(0, run(0, len(ids)).IDs, move); err != nil {
		return err
	}
	if err := s.bus(layer); err != nil {
		return err
	}
	for i, id := range ids {
		copy(s.page(layer, id), buffer.page(0, int32(i)))
	}
	return nil
}

// overlapping is a bus on which a layer's copy ends only when that of the next has begun.
func overlapping(layers int) func(int) error {
	begun := make([]chan struct{}, layers+1)
	for i := range begun {
		begun[i] = make(chan struct{})
	}
	close(begun[layers])
	return func(layer int) error {
		close(begun[layer])
		select {
		case <-begun[layer+1]:
			return nil
		case <-time.After(20 * time.Second):
			return fmt.Errorf("layer %d did not overlap with the next", layer)
		}
	}
}

func TestStagedFramesOverlapInPairs(t *testing.T) {
	first, second := shape{layers: 6, pages: 5, pageBytes: 64, batch: 2}, shape{layers: 2, pages: 3, pageBytes: 32}
	from, to := config(first, second), config(first, second)
	ends := []*staged{stage(from, overlapping(first.layers)), stage(to, overlapping(first.layers))}
	newPair(t, from, to).mustTransfer(t, "a", run(0, 5), run(1, 2))
	for _, end := range ends {
		if got := end.mostCalls.Load(); got != 2 {
			t.Errorf("a connection had %d calls at once, want 2", got)
		}
	}
}

func TestAFailedCopyFailsTheTransfer(t *testing.T) {
	for layer := range 2 {
		failing := func(at int) error {
			if at == layer {
				return errors.New("the bus broke")
			}
			return nil
		}
		from, to := small(), small()
		stage(to, failing)
		_, err := newPair(t, small(), to).transfer(t.Context(), "a", run(0, 4))
		wantError(t, err, "the bus broke")

		stage(from, failing)
		p := newPair(t, from, small())
		var receiving sync.WaitGroup
		receiving.Go(func() {
			if _, err := receive(t.Context(), p.receiver, p.peer, "a", run(0, 4)); err == nil {
				t.Error("the receiver took pages that were never copied")
			}
		})
		_, err = sendAll(t.Context(), p.sender, "a")
		receiving.Wait()
		wantError(t, err, "the bus broke")
	}
}

// lastCopyHeld is a bus for small() that holds the last layer until release is called. The test's
// end also lets it go, or a failed test would wait for it in its cleanup.
func lastCopyHeld(t *testing.T) (bus func(int) error, held chan struct{}, release func()) {
	held = make(chan struct{})
	holding, release := context.WithCancel(t.Context())
	return func(layer int) error {
		if layer == 1 {
			close(held)
			<-holding.Done()
		}
		return nil
	}, held, release
}

func TestACopyThatHangsIsASilenceAndKeepsItsPages(t *testing.T) {
	for _, hangs := range []string{"sender", "receiver"} {
		t.Run(hangs, func(t *testing.T) {
			t.Parallel()
			// The stuck end is the more patient, but its heartbeats would still keep the peer waiting.
			from, to := small(), small()
			from.Silence, to.Silence = 4*time.Second, time.Second
			bus, held, release := lastCopyHeld(t)
			memory := stage(from, bus)
			stuck, peer := make(chan error, 1), make(chan error, 1)
			sent, received := stuck, peer
			if hangs == "receiver" {
				from, to = to, from
				sent, received = peer, stuck
			}
			p := newPair(t, from, to)

			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			go func() { _, err := sendAll(ctx, p.sender, "a"); sent <- err }()
			go func() { _, err := receive(ctx, p.receiver, p.peer, "a", run(0, 4)); received <- err }()
			<-held
			wantError(t, <-peer, "sent nothing")

			cancel()
			time.AfterFunc(100*time.Millisecond, release)
			if err := <-stuck; err == nil || memory.calls.Load() > 0 {
				t.Errorf("the %s returned %v with %d copies under way", hangs, err, memory.calls.Load())
			}
		})
	}
}

func TestACancelledReceiverWaitsForItsCopy(t *testing.T) {
	to := small()
	bus, held, release := lastCopyHeld(t)
	memory := stage(to, bus)
	p := newPair(t, small(), to)
	// The last frame never comes, so the receiver is reading while the copy is held.
	p.proxy.HoldAfter(1 + 2*(headerBytes+4*64+checksumBytes))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-held
		cancel()
		time.AfterFunc(100*time.Millisecond, release)
	}()
	if _, err := p.transfer(ctx, "a", run(0, 4)); err == nil || memory.calls.Load() > 0 {
		t.Errorf("the receiver returned %v with %d copies under way", err, memory.calls.Load())
	}
}
