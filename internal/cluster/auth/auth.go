// Package auth decides who may talk to a worker. Peers prove that they hold the cluster
// secret, a certificate from the cluster's authority, or both, when a connection opens.
// gRPC and the KV port share that one handshake.
package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/baton-serving/baton/internal/bom"
)

// Config holds a process's credentials. The zero value admits every peer, on loopback only.
type Config struct {
	// Secret is the cluster secret. SecretFile names a file that holds it instead.
	Secret     string
	SecretFile string
	// CertFile, KeyFile and CAFile turn on mutual TLS, and go together.
	CertFile string
	KeyFile  string
	CAFile   string
	// Insecure lets a worker with no credentials listen beyond loopback.
	Insecure bool
}

// Guard applies a Config to connections and records.
type Guard struct {
	secret   []byte
	tls      *mutualTLS
	insecure bool
}

// New reads the files that cfg names.
func New(cfg Config) (*Guard, error) {
	secret, err := ReadSecret("cluster-secret", cfg.Secret, cfg.SecretFile)
	if err != nil {
		return nil, err
	}
	g := &Guard{secret: []byte(secret), insecure: cfg.Insecure}
	if cfg.CertFile != "" || cfg.KeyFile != "" || cfg.CAFile != "" {
		g.tls = &mutualTLS{certFile: cfg.CertFile, keyFile: cfg.KeyFile, caFile: cfg.CAFile}
		if _, err := g.tls.config(); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// ReadSecret returns the secret given as --flag or in the file given as --flag-file,
// without the byte order mark and white space that editors and shells put around it.
// A blank secret is an error, because taking it for "none" would open the door.
func ReadSecret(flag, value, file string) (string, error) {
	source := "--" + flag
	switch {
	case value == "" && file == "":
		return "", nil
	case value != "" && file != "":
		return "", BothGiven(flag)
	case file != "":
		data, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("--%s-file: %w", flag, err)
		}
		value, source = string(data), fmt.Sprintf("--%s-file: %s", flag, file)
	}
	// A secret is not decoded, as random bytes may begin like UTF-16.
	value = strings.TrimSpace(string(bom.Trim([]byte(value))))
	if value == "" {
		return "", fmt.Errorf("%s is blank", source)
	}
	if strings.ContainsRune(value, 0) {
		return "", fmt.Errorf("%s has NUL bytes; it must be UTF-8 text", source)
	}
	return value, nil
}

// BothGiven is the error for a secret that was given as a value and as a file.
func BothGiven(flag string) error { return fmt.Errorf("give --%s or --%s-file, not both", flag, flag) }

// CheckListen refuses to expose a worker that would admit anyone.
func (g *Guard) CheckListen(host string) error {
	if len(g.secret) > 0 || g.tls != nil || g.insecure || IsLoopback(host) {
		return nil
	}
	return fmt.Errorf("listening on %q would let anyone on the network use this worker: "+
		"give --cluster-secret or the --cluster-tls-* files, or accept that with --insecure", host)
}

// IsLoopback reports whether only this machine can reach a listener on host.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	if err != nil {
		return strings.EqualFold(host, "localhost")
	}
	return addr.IsLoopback()
}

// Sign returns the signature of a record, which is empty when there is no secret.
func (g *Guard) Sign(record []byte) []byte {
	if len(g.secret) == 0 {
		return nil
	}
	return g.mac("record", record)
}

// Verify checks that a record was signed by a process with the same secret as this one.
func (g *Guard) Verify(record, signature []byte) error {
	switch {
	case hmac.Equal(g.Sign(record), signature):
		return nil
	case len(g.secret) == 0:
		return errors.New("it is signed, and this process has no cluster secret")
	case len(signature) == 0:
		return errors.New("it is not signed with the cluster secret")
	default:
		return errors.New("it is signed with another cluster secret")
	}
}

// mac binds a message to its purpose, so that no proof can stand in for another.
func (g *Guard) mac(purpose string, message []byte) []byte {
	h := hmac.New(sha256.New, g.secret)
	h.Write([]byte("baton " + purpose + "\x00"))
	h.Write(message)
	return h.Sum(nil)
}
