package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// The proof of the secret, inside TLS when that is on:
//
//	client: magic, nonce
//	server: magic, nonce
//	client: HMAC("client", both nonces)
//	server: HMAC("server", both nonces)
//
// The client proves itself first, so a stranger who connects gets nothing from which to
// guess the secret offline.
const (
	magic            = "BATONSK1" // the last byte is the version
	nonceSize        = 32
	handshakeTimeout = 5 * time.Second
)

var errWrongSecret = errors.New("the peer has another cluster secret")

// Accept authenticates the peer of an incoming connection and returns the connection to
// use. Without TLS that is conn itself, which keeps vectored I/O. On failure conn is closed.
func (g *Guard) Accept(ctx context.Context, conn net.Conn) (net.Conn, error) {
	return g.handshake(ctx, conn, tls.Server, g.proveAsServer)
}

// Connect is Accept for the end that dialled.
func (g *Guard) Connect(ctx context.Context, conn net.Conn) (net.Conn, error) {
	return g.handshake(ctx, conn, tls.Client, g.proveAsClient)
}

type tlsSide func(net.Conn, *tls.Config) *tls.Conn

func (g *Guard) handshake(ctx context.Context, raw net.Conn, side tlsSide, prove func(net.Conn) error) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	disarm := context.AfterFunc(ctx, func() { raw.Close() })

	conn, err := g.encrypt(raw, side)
	if err == nil && len(g.secret) > 0 {
		err = prove(conn)
	}
	if !disarm() {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return nil, fmt.Errorf("authenticate %s: %w", raw.RemoteAddr(), err)
	}
	return conn, nil
}

func (g *Guard) encrypt(raw net.Conn, side tlsSide) (net.Conn, error) {
	if g.tls == nil {
		return raw, nil
	}
	cfg, err := g.tls.config()
	if err != nil {
		return nil, err
	}
	conn := side(raw, cfg)
	return conn, conn.Handshake()
}

func (g *Guard) proveAsClient(conn net.Conn) error {
	ours, err := sendNonce(conn)
	if err != nil {
		return err
	}
	theirs, err := readNonce(conn)
	if err != nil {
		return err
	}
	nonces := slices.Concat(ours, theirs)
	if _, err := conn.Write(g.mac("client", nonces)); err != nil {
		return err
	}
	return expectProof(conn, g.mac("server", nonces))
}

func (g *Guard) proveAsServer(conn net.Conn) error {
	theirs, err := readNonce(conn)
	if err != nil {
		return err
	}
	ours, err := sendNonce(conn)
	if err != nil {
		return err
	}
	nonces := slices.Concat(theirs, ours)
	if err := expectProof(conn, g.mac("client", nonces)); err != nil {
		// A blank proof lets the client tell a wrong secret from a broken network.
		_, _ = conn.Write(make([]byte, sha256.Size))
		return err
	}
	_, err = conn.Write(g.mac("server", nonces))
	return err
}

func sendNonce(w io.Writer) ([]byte, error) {
	nonce := make([]byte, nonceSize)
	rand.Read(nonce)
	_, err := w.Write(append([]byte(magic), nonce...))
	return nonce, err
}

func readNonce(r io.Reader) ([]byte, error) {
	greeting := make([]byte, len(magic))
	if _, err := io.ReadFull(r, greeting); err != nil {
		return nil, fmt.Errorf("no greeting from the peer, whose secret or TLS settings may differ: %w", err)
	}
	if string(greeting) != magic {
		return nil, errors.New("the peer has no cluster secret, or other TLS settings")
	}
	nonce := make([]byte, nonceSize)
	_, err := io.ReadFull(r, nonce)
	return nonce, err
}

func expectProof(r io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return errWrongSecret
	}
	return nil
}
