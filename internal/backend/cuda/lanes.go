package cuda

import (
	"sync"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// lentLanes is two for each connection of four large transfers.
const lentLanes = 32

// lane carries one piece at a time across the bus, beside the compute stream. Its stream is empty
// between pieces.
type lane struct {
	staging nvidia.Ptr // where a kernel packs small pages
	host    nvidia.Pinned
	copied  nvidia.Event
	stream  nvidia.Stream
}

// open makes whatever the lane lacks, so that trying again after a failure leaks nothing.
func (l *lane) open(d *Device, bytes int) error {
	if l.stream != (nvidia.Stream{}) {
		return nil
	}
	return d.context.Do(func() error {
		a := d.scratch()
		if l.staging == 0 {
			l.staging = a.memory(bytes)
		}
		if l.host == nil {
			l.host = a.pinned(bytes)
		}
		if a.err != nil {
			return a.err
		}
		if l.copied == (nvidia.Event{}) {
			event, err := d.newEvent()
			if err != nil {
				return err
			}
			l.copied = event
		}
		stream, err := d.newStream(true)
		if err == nil {
			l.stream = stream
		}
		return err
	})
}

// run waits, asleep, for the work that queue puts on the lane's stream.
func (l *lane) run(d *Device, queue func() error) error {
	return d.context.Do(func() error {
		err := queue()
		if err == nil {
			err = l.stream.Record(l.copied)
		}
		if err != nil {
			_ = l.stream.Wait() // what was queued must not touch pages later, and the first error says more
			return err
		}
		return l.copied.Wait()
	})
}

// lanes bounds the streams and the pinned memory of a pool's transfers.
//
// A lent lane is held while the peer reads or fills its buffer, so slow peers can hold them all.
// Nothing therefore waits for one. A piece that finds none meets its peer in ordinary memory, and
// crosses the bus in the shared lane, whose holder waits only for the card.
type lanes struct {
	mu   sync.Mutex
	idle []*lane // the newest last, so that no more are opened than the load needs
	lent int     // lent + len(idle) <= lentLanes

	sharing sync.Mutex
	shared  lane
}

// borrow returns nil if all are lent. The lane may not be open yet.
func (s *lanes) borrow() *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lent == lentLanes {
		return nil
	}
	s.lent++
	if len(s.idle) == 0 {
		return &lane{}
	}
	l := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return l
}

func (s *lanes) giveBack(l *lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent--
	s.idle = append(s.idle, l)
}

// carrier moves the pieces of one Export or Import.
type carrier struct {
	device    *Device
	lanes     *lanes
	laneBytes int
	lent      *lane // nil if all were lent
	// buffer is where the peer meets a piece: in the lent lane, or else in ordinary memory.
	buffer []byte
}

// carry gives transfer a carrier for pieces of up to laneBytes, which is the same in every call.
func (s *lanes) carry(d *Device, laneBytes int, transfer func(*carrier) error) error {
	c := &carrier{device: d, lanes: s, laneBytes: laneBytes, lent: s.borrow()}
	if c.lent != nil {
		defer s.giveBack(c.lent)
		if err := c.lent.open(d, laneBytes); err != nil {
			return err
		}
		c.buffer = c.lent.host
	}
	return transfer(c)
}

func (c *carrier) region(bytes int) []byte {
	if len(c.buffer) < bytes {
		c.buffer = make([]byte, bytes)
	}
	return c.buffer[:bytes]
}

// out lets move read a piece, whose copy to the host download queues.
func (c *carrier) out(bytes int, move func([][]byte) error, download func(*lane, nvidia.Pinned) error) error {
	region := c.region(bytes)
	err := c.inLane(func(l *lane) error {
		host := l.host[:bytes]
		err := l.run(c.device, func() error { return download(l, host) })
		if l != c.lent {
			copy(region, host)
		}
		return err
	})
	if err != nil {
		return err
	}
	return move([][]byte{region})
}

// in lets move fill a piece, whose copy to the card upload queues.
func (c *carrier) in(bytes int, move func([][]byte) error, upload func(*lane, nvidia.Pinned) error) error {
	region := c.region(bytes)
	if err := move([][]byte{region}); err != nil {
		return err
	}
	return c.inLane(func(l *lane) error {
		host := l.host[:bytes]
		if l != c.lent {
			copy(host, region)
		}
		return l.run(c.device, func() error { return upload(l, host) })
	})
}

// inLane runs cross in the lent lane, or else in the shared one.
func (c *carrier) inLane(cross func(*lane) error) error {
	if c.lent != nil {
		return cross(c.lent)
	}
	c.lanes.sharing.Lock()
	defer c.lanes.sharing.Unlock()
	if err := c.lanes.shared.open(c.device, c.laneBytes); err != nil {
		return err
	}
	return cross(&c.lanes.shared)
}
