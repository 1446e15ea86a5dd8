package kvtransfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// carry sends one stripe of the transfer on conn, and reports whether conn is fit for
// another attempt. An abort closes raw, since closing a TLS connection can wait for the peer.
func (o *Outgoing) carry(conn net.Conn, raw io.Closer, stripe int) bool {
	if !o.claim(stripe) {
		return false
	}
	defer o.stripes.Done()
	keep := context.AfterFunc(o.ctx, func() { _ = raw.Close() })

	var writer sync.WaitGroup
	writer.Go(func() {
		if err := o.writeFrames(conn, stripe); err != nil {
			o.fail(fmt.Errorf("send KV: %w", err))
		}
	})
	if err := o.readReplies(conn); err != nil {
		o.fail(fmt.Errorf("send KV: %w", err))
	}
	writer.Wait()
	if o.ctx.Err() != nil || !keep() {
		return false
	}
	o.ended <- struct{}{}
	return true
}

func (o *Outgoing) writeFrames(conn net.Conn, stripe int) error {
	// A frozen receiver is found by its silence, so a write may take as long as the link needs.
	if err := conn.SetWriteDeadline(time.Time{}); err != nil {
		return err
	}
	if _, err := conn.Write([]byte{replyAttached}); err != nil {
		return err
	}
	w := &frameWriter{to: conn, seed: checksumOf(o.attempt)}
	payload := w.payload
	beat := time.NewTicker(o.sender.cfg.heartbeat())
	defer beat.Stop()
	for {
		var err error
		select {
		case frame, more := <-o.frames:
			if !more && stripe == 0 {
				return w.control(frameEnd, o.trailer)
			}
			if !more {
				return w.control(frameEnd, nil)
			}
			w.begin(frame.header)
			err = o.sender.cfg.Groups[frame.group].Memory.Export(int(frame.layer), frame.ids, payload)
		case <-beat.C:
			err = w.control(frameHeartbeat, nil)
		case <-o.ctx.Done():
			err = context.Cause(o.ctx)
		}
		if err != nil {
			return err
		}
	}
}

// readReplies reads a byte at a time, since the next attempt's attach may follow replyEnd.
func (o *Outgoing) readReplies(conn net.Conn) error {
	silence := o.sender.cfg.Silence
	var reply [1]byte
	for {
		if err := conn.SetReadDeadline(time.Now().Add(silence)); err != nil {
			return err
		}
		_, err := io.ReadFull(conn, reply[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the decode worker sent nothing for %v", silence)
		}
		if err != nil {
			return err
		}
		switch reply[0] {
		case replyAlive:
		case replyPages:
			if err := o.flight.land(); err != nil {
				return err
			}
		case replyEnd:
			return nil
		default:
			return fmt.Errorf("the decode worker sent the unknown reply %#x", reply[0])
		}
	}
}
