package kvtransfer

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func small() Config { return config(shape{layers: 2, pages: 4, pageBytes: 64}) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestOnlyTheLackingPagesMove(t *testing.T) {
	full, window := shape{layers: 3, pages: 40, pageBytes: 20 << 10}, shape{layers: 2, pages: 40, pageBytes: 512, batch: 3}
	p := newPair(t, config(full, window), config(full, window))
	for name, grant := range map[string][]Pages{
		"everything":    {run(0, 40), run(0, 40)},
		"a suffix":      {{First: 37, IDs: []int32{9, 2, 30}}, {First: 39, IDs: []int32{0}}},
		"nothing":       {{First: 40}, {First: 40}},
		"one pool only": {{First: 40}, run(30, 10)},
	} {
		trailer := p.mustTransfer(t, name, grant...)
		want := 3*len(grant[0].IDs)*full.pageBytes + 2*len(grant[1].IDs)*window.pageBytes
		if got := trailer.GetTransfer().GetBytes(); got != uint64(want) {
			t.Errorf("%s: moved %d bytes, want %d", name, got, want)
		}
		if got := trailer.GetFirst().GetTokens(); len(got) != 1 || got[0] != 42 {
			t.Errorf("%s: the first token is %v", name, got)
		}
	}
	if got := p.proxy.Stats().Accepted; got != 1 {
		t.Errorf("four transfers in turn used %d connections", got)
	}
}

func TestALargeTransferIsStriped(t *testing.T) {
	big := shape{layers: 2, pages: 9, pageBytes: 512 << 10}
	p := newPair(t, config(big), config(big))
	p.mustTransfer(t, "a", run(0, 9))
	if got := p.proxy.Stats().Accepted; got != 2 {
		t.Errorf("9 MiB went over %d connections, want 2", got)
	}
}

func pairUnderTLS(t *testing.T, silence time.Duration) *pair {
	files := authtest.Certificate(t)
	guard, err := auth.New(auth.Config{Secret: "a secret of some length", CertFile: files.Cert, KeyFile: files.Key, CAFile: files.CA})
	if err != nil {
		t.Fatal(err)
	}
	s := shape{layers: 2, pages: 8, pageBytes: 48 << 10}
	from, to := config(s), config(s)
	from.Secure, to.Secure = guard.Accept, guard.Connect
	from.Silence, to.Silence = silence, silence
	return newPair(t, from, to)
}

func TestPagesMoveUnderMutualTLS(t *testing.T) {
	p := pairUnderTLS(t, time.Minute)
	p.mustTransfer(t, "a", run(0, 8))
	p.mustTransfer(t, "b", run(5, 3))
}

// The receiver's read times out at each beat, here in the middle of a record.
func TestATLSRecordMayPauseForSeveralBeats(t *testing.T) {
	t.Parallel()
	p := pairUnderTLS(t, 6*time.Second)
	p.mustTransfer(t, "handshake", run(0, 1))
	p.proxy.HoldAfter(100_000)
	time.AfterFunc(2*p.to.heartbeat()+100*time.Millisecond, p.proxy.Release)
	p.mustTransfer(t, "a", run(0, 8))
}

func TestEveryDamagedByteIsCaught(t *testing.T) {
	p := newPair(t, small(), small())
	p.mustTransfer(t, "measure", run(0, 2))
	// The trailer's length varies, and the proxy cannot tell a longer one from a freeze.
	const beforeTrailerLength = 1 + 2*(headerBytes+2*64+checksumBytes) + headerBytes - 4
	for offset := 1; offset < beforeTrailerLength; offset++ {
		p.proxy.FlipAfter(offset)
		if _, err := p.transfer(t.Context(), fmt.Sprint("flip", offset), run(0, 2)); err == nil {
			t.Fatalf("a flip at byte %d passed", offset)
		}
	}
	p.mustTransfer(t, "after", run(0, 2))
}

func TestLateBytesNeverLandInReusedPages(t *testing.T) {
	p := newPair(t, small(), small())
	p.proxy.HoldAfter(1 + headerBytes + 100)
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { _, err := p.transfer(ctx, "a", run(0, 4)); failed <- err }()
	eventually(t, "part of the transfer arrives", func() bool { return p.proxy.Stats().Holding })
	cancel()
	if <-failed == nil {
		t.Fatal("a cancelled transfer succeeded")
	}
	p.proxy.Release()
	p.mustTransfer(t, "b", Pages{First: 3, IDs: []int32{0}})
}

func TestADroppedIdleConnectionIsReplaced(t *testing.T) {
	p := newPair(t, small(), small())
	p.mustTransfer(t, "a", run(0, 4))
	p.proxy.Cut()
	p.mustTransfer(t, "b", run(0, 4))
}

func TestBothEndsGiveUpOnASilentLink(t *testing.T) {
	from, to := small(), small()
	from.Silence, to.Silence = time.Second, time.Second
	p := newPair(t, from, to)
	out, err := p.sender.Expect(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	failed := make(chan error, 1)
	go func() { _, err := receive(t.Context(), p.receiver, p.peer, "a", run(0, 4)); failed <- err }()

	// Heartbeats carry both ends through a prefill that outlasts the silence.
	select {
	case err := <-failed:
		t.Fatalf("the receiver gave up on a live sender: %v", err)
	case <-out.Context().Done():
		t.Fatalf("the sender gave up on a live receiver: %v", context.Cause(out.Context()))
	case <-time.After(3 * from.Silence / 2):
	}
	p.proxy.Freeze()
	wantError(t, <-failed, "sent nothing")
	<-out.Context().Done()
	wantError(t, context.Cause(out.Context()), "sent nothing")
}

// If it were silent too, a sender whose copy hangs could give up first, and blame the decode worker.
func TestAWaitingReceiverSaysThatItIsAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config{}.withDefaults()
		sender, receiver := net.Pipe()
		defer sender.Close()
		failed := make(chan error, 1)
		go func() {
			defer receiver.Close()
			_, err := newFrameReader(receiver, "a", cfg).begin()
			failed <- err
		}()

		start := time.Now()
		replies, _ := io.ReadAll(sender)
		if want := bytes.Repeat([]byte{replyAlive}, 7); !bytes.Equal(replies, want) {
			t.Errorf("the receiver sent %v, want %v", replies, want)
		}
		if waited := time.Since(start); waited != cfg.Silence {
			t.Errorf("the receiver gave up after %v, want %v", waited, cfg.Silence)
		}
		wantError(t, <-failed, "the prefill worker sent nothing")
	})
}

func TestAHandshakeMayComeFirst(t *testing.T) {
	p := newPair(t, small(), small())
	received := make(chan error)
	go func() { _, err := receive(t.Context(), p.receiver, p.peer, "a", run(0, 4)); received <- err }()
	eventually(t, "the handshake parks", func() bool {
		p.sender.mu.Lock()
		defer p.sender.mu.Unlock()
		return len(p.sender.parked) == 1
	})
	if _, err := sendAll(t.Context(), p.sender, "a"); err != nil {
		t.Fatal(err)
	}
	if err := <-received; err != nil {
		t.Fatal(err)
	}
}

func TestAHandshakeWithNoAttemptEnds(t *testing.T) {
	from := small()
	from.Silence = 10 * time.Millisecond
	p := newPair(t, from, small())
	_, err := receive(t.Context(), p.receiver, p.peer, "a", run(0, 4))
	wantError(t, err, "never reached")
}

func TestUnequalWorkersDoNotPair(t *testing.T) {
	to := small()
	to.Fingerprint.PositionEncoding = "other"
	_, err := newPair(t, small(), to).transfer(t.Context(), "a", run(0, 4))
	wantError(t, err, "position_encoding")
}

func TestMissingPagesFailTheTransfer(t *testing.T) {
	p := newPair(t, small(), config(shape{layers: 2, pages: 5, pageBytes: 64}))
	_, err := p.transfer(t.Context(), "a", run(0, 5))
	wantError(t, err, "2 pages missing")
}

func TestTheKVPortGivesNothingWithoutATicket(t *testing.T) {
	sender, peer := startSender(t, filled(small()))
	out, err := sender.Expect(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	conn, err := net.Dial("tcp", peer.KVAddress)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write(append([]byte(attachMagic), make([]byte, ticketBytes+1)...)); err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(conn); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}

// replay is a connection that reads from a recording and discards replies.
type replay struct {
	net.Conn
	from io.Reader
}

func (r replay) Read(p []byte) (int, error)     { return r.from.Read(p) }
func (replay) Write(p []byte) (int, error)      { return len(p), nil }
func (replay) SetReadDeadline(time.Time) error  { return nil }
func (replay) SetWriteDeadline(time.Time) error { return nil }

func recording(attempt string) []byte {
	var stream bytes.Buffer
	w := &frameWriter{to: &stream, seed: checksumOf(attempt)}
	for layer := range uint16(2) {
		w.begin(header{kind: framePages, layer: layer, heads: 2, firstPage: 1, pages: 1, length: 64})
		_ = w.payload([][]byte{bytes.Repeat([]byte{7}, 64)})
		_ = w.control(frameHeartbeat, nil)
	}
	_ = w.control(frameEnd, nil)
	return stream.Bytes()
}

func play(stream []byte) (*memory, error) {
	receiver := NewReceiver(small())
	in := newIncoming(receiver, nil, "a", []Pages{{First: 1, IDs: []int32{2}}})
	return receiver.cfg.Groups[0].Memory.(*memory), in.readFrames(newFrameReader(replay{from: bytes.NewReader(stream)}, "a", receiver.cfg), 0)
}

func TestFramesOfAnotherAttemptAreRefused(t *testing.T) {
	if _, err := play(recording("a")); err != nil {
		t.Fatal(err)
	}
	_, err := play(recording("b"))
	wantError(t, err, "checksum")
}

func FuzzFramesStayInsideTheGrant(f *testing.F) {
	f.Add(recording("a"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		pool, _ := play(stream)
		clear(pool.page(0, 2))
		clear(pool.page(1, 2))
		if !bytes.Equal(pool.data, make([]byte, len(pool.data))) {
			t.Fatal("a page outside the grant was written")
		}
	})
}
