package auth

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
)

func newGuard(t *testing.T, cfg Config) *Guard {
	t.Helper()
	g, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func withTLS(files authtest.Files, secret string) Config {
	return Config{Secret: secret, CertFile: files.Cert, KeyFile: files.Key, CAFile: files.CA}
}

func callOverGRPC(t *testing.T, server, client *Guard) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := grpc.NewServer(server.ServerOptions()...)
	grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	go s.Serve(listener) //nolint:errcheck // ends with Stop
	defer s.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), client.DialOptions()...)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	return err
}

func TestOnlyPeersWithTheSameCredentialsAreAdmitted(t *testing.T) {
	ours, theirs := authtest.Certificate(t), authtest.Certificate(t)
	stranger := authtest.Files{CA: ours.CA, Cert: theirs.Cert, Key: theirs.Key}
	configs := map[string]Config{
		"nothing":                {},
		"secret":                 {Secret: "one"},
		"other secret":           {Secret: "two"},
		"TLS":                    withTLS(ours, ""),
		"other authority":        withTLS(theirs, ""),
		"TLS and secret":         withTLS(ours, "one"),
		"TLS and another secret": withTLS(ours, "two"),
	}
	for serverName, server := range configs {
		for clientName, client := range configs {
			err := callOverGRPC(t, newGuard(t, server), newGuard(t, client))
			if admitted := err == nil; admitted != (serverName == clientName) {
				t.Errorf("server with %s, client with %s: error %v", serverName, clientName, err)
			}
		}
	}
	// Each side checks for itself, even when the other is willing.
	if callOverGRPC(t, newGuard(t, configs["TLS"]), newGuard(t, withTLS(stranger, ""))) == nil {
		t.Error("the server admitted a certificate from another authority")
	}
	if callOverGRPC(t, newGuard(t, withTLS(stranger, "")), newGuard(t, configs["TLS"])) == nil {
		t.Error("the client trusted a certificate from another authority")
	}
}

// recorder keeps what is written to a connection.
type recorder struct {
	net.Conn
	written bytes.Buffer
}

func (r *recorder) Write(p []byte) (int, error) {
	r.written.Write(p)
	return r.Conn.Write(p)
}

func TestHandshakeHidesTheSecretAndCannotBeReplayed(t *testing.T) {
	const secret = "correct horse battery staple"
	g := newGuard(t, Config{Secret: secret})
	a, b := net.Pipe()
	client, server := &recorder{Conn: a}, &recorder{Conn: b}
	accepted := make(chan error)
	go func() {
		_, err := g.Accept(t.Context(), server)
		accepted <- err
	}()
	conn, err := g.Connect(t.Context(), client)
	if err := errors.Join(err, <-accepted); err != nil {
		t.Fatal(err)
	}
	if conn != net.Conn(client) {
		t.Error("the connection was wrapped, which loses vectored I/O")
	}
	if strings.Contains(client.written.String()+server.written.String(), secret) {
		t.Error("the secret crossed the wire")
	}

	a, b = net.Pipe()
	go io.Copy(io.Discard, a)      //nolint:errcheck // ends when b is closed
	go io.Copy(a, &client.written) //nolint:errcheck // likewise
	if _, err := g.Accept(t.Context(), b); !errors.Is(err, errWrongSecret) {
		t.Errorf("a replayed handshake gave %v", err)
	}
}

func TestHandshakeEndsWithItsContext(t *testing.T) {
	_, silent := net.Pipe()
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := newGuard(t, Config{Secret: "s"}).Accept(ctx, silent); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestExposedListenerNeedsCredentials(t *testing.T) {
	open := newGuard(t, Config{})
	for host, allowed := range map[string]bool{
		"127.0.0.1": true, "127.8.0.1": true, "::1": true, "[::1]": true, "localhost": true,
		"": false, "0.0.0.0": false, "::": false, "10.0.0.1": false, "localhost.example.com": false,
	} {
		if err := open.CheckListen(host); (err == nil) != allowed {
			t.Errorf("%q: %v", host, err)
		}
	}
	for _, cfg := range []Config{{Secret: "s"}, {Insecure: true}, withTLS(authtest.Certificate(t), "")} {
		if err := newGuard(t, cfg).CheckListen("0.0.0.0"); err != nil {
			t.Error(err)
		}
	}
}

func TestSecretFilesAsPeopleSaveThem(t *testing.T) {
	for content, want := range map[string]string{
		"abc": "abc", "abc\n": "abc", "abc\r\n": "abc", "\ufeffabc\r\n\r\n": "abc", " a b \n": "a b",
		"": "", "\n": "", "\xff\xfea\x00b\x00": "",
		"a\xe9\x80\n": "a\xe9\x80", "\xff\xfeabcd": "\xff\xfeabcd", "\xfe\xffabcd": "\xfe\xffabcd",
	} {
		file := filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadSecret("key", "", file); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", content, got, err)
		}
	}
}

func TestBadConfigsNameTheFlag(t *testing.T) {
	files := authtest.Certificate(t)
	for want, cfg := range map[string]Config{
		"not both":              {Secret: "s", SecretFile: files.Key},
		"--cluster-secret-file": {SecretFile: filepath.Join(t.TempDir(), "absent")},
		"needs all of":          {CertFile: files.Cert, KeyFile: files.Key},
		"no PEM certificate":    {CertFile: files.Cert, KeyFile: files.Key, CAFile: files.Key},
	} {
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
