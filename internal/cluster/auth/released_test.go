package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// releasedPeer greets as release 3e08e8c does, with the secret "secret". It uses nothing of
// this package, so that its bytes stay when the package changes.
type releasedPeer struct {
	net.Conn
	t *testing.T
}

const releasedNonce = "a nonce of thirty-two bytes....."

// meet runs one side of a guard's handshake against a script for the released peer.
func meet(t *testing.T, side func(*Guard, context.Context, net.Conn) (net.Conn, error), script func(releasedPeer)) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	_ = theirs.SetDeadline(time.Now().Add(10 * time.Second))
	guard, done := newGuard(t, Config{Secret: "secret"}), make(chan error, 1)
	go func() {
		_, err := side(guard, t.Context(), ours)
		done <- err
	}()
	script(releasedPeer{theirs, t})
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func (p releasedPeer) send(data string) {
	p.t.Helper()
	if _, err := io.WriteString(p, data); err != nil {
		p.t.Fatalf("the auth greeting has changed: %q is refused: %v", data, err)
	}
}

// expect reads a prefix and so many more bytes, which it returns.
func (p releasedPeer) expect(prefix string, more int) string {
	p.t.Helper()
	got := make([]byte, len(prefix)+more)
	_, err := io.ReadFull(p, got)
	rest, ok := strings.CutPrefix(string(got), prefix)
	if err != nil || !ok {
		p.t.Fatalf("the auth greeting has changed: got %q (%v), want it to start with %q", got, err, prefix)
	}
	return rest
}

func releasedProof(side, nonces string) string {
	mac := hmac.New(sha256.New, []byte("secret"))
	mac.Write([]byte("baton " + side + "\x00" + nonces))
	return string(mac.Sum(nil))
}

func TestReleasedClientIsAccepted(t *testing.T) {
	meet(t, (*Guard).Accept, func(client releasedPeer) {
		client.send("BATONSK1" + releasedNonce)
		nonces := releasedNonce + client.expect("BATONSK1", 32)
		client.send(releasedProof("client", nonces))
		client.expect(releasedProof("server", nonces), 0)
	})
}

func TestReleasedServerIsReached(t *testing.T) {
	meet(t, (*Guard).Connect, func(server releasedPeer) {
		nonces := server.expect("BATONSK1", 32) + releasedNonce
		server.send("BATONSK1" + releasedNonce)
		server.expect(releasedProof("client", nonces), 0)
		server.send(releasedProof("server", nonces))
	})
}
