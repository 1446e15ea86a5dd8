// Package embedded runs a one-member etcd inside this process. It is apart from package
// discovery so that importing a router or a worker does not link etcd's server.
package embedded

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

const (
	dirPrefix    = "baton-etcd-"
	socketName   = "client"
	startTimeout = time.Minute
	// maxSocketPath is the limit on macOS; Linux allows four bytes more.
	maxSocketPath = 103
)

// Config's zero value serves on a Unix socket that only this user can reach.
type Config struct {
	// Address, as host:port, serves clients over TCP instead.
	Address string
	// CertFile and KeyFile turn on TLS there. With CAFile, clients need certificates too.
	CertFile string
	KeyFile  string
	CAFile   string
}

// Server is a running etcd. It starts empty, and its data goes when it is closed.
type Server struct {
	etcd     *embed.Etcd
	dir      string
	endpoint string
}

// Start returns once etcd serves clients.
func Start(cfg Config) (*Server, error) {
	dir, err := os.MkdirTemp(tempDir(), dirPrefix)
	if err != nil {
		return nil, fmt.Errorf("start etcd: %w", err)
	}
	etcdConfig := cfg.etcd(dir)
	etcd, err := embed.StartEtcd(etcdConfig)
	if err != nil {
		os.RemoveAll(dir)
		return nil, fmt.Errorf("start etcd: %w", err)
	}
	endpoint := etcdConfig.ListenClientUrls[0]
	if cfg.Address != "" {
		endpoint.Host = etcd.Clients[0].Addr().String()
	}
	s := &Server{etcd: etcd, dir: dir, endpoint: endpoint.String()}
	select {
	case <-etcd.Server.ReadyNotify():
		return s, nil
	case <-time.After(startTimeout):
		s.Close()
		return nil, errors.New("start etcd: not ready after a minute")
	}
}

// Endpoint is the URL for clients.
func (s *Server) Endpoint() string { return s.endpoint }

// Close stops etcd and removes its folder.
func (s *Server) Close() {
	s.etcd.Close()
	os.RemoveAll(s.dir)
}

// RemoveAbandoned removes the folders of servers whose processes were killed.
func RemoveAbandoned() {
	dirs, _ := filepath.Glob(filepath.Join(tempDir(), dirPrefix+"*"))
	for _, dir := range dirs {
		info, err := os.Lstat(dir)
		if err != nil || !info.IsDir() || time.Since(info.ModTime()) < startTimeout {
			continue
		}
		conn, err := net.Dial("unix", filepath.Join(dir, socketName))
		if err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			os.RemoveAll(dir)
		}
	}
}

// tempDir is the temporary folder, unless a socket's path would not fit under it.
func tempDir() string {
	dir, err := filepath.Abs(os.TempDir())
	if err != nil || len(filepath.Join(dir, dirPrefix+"4294967295", socketName)) > maxSocketPath {
		return "/tmp"
	}
	return dir
}

func (c Config) etcd(dir string) *embed.Config {
	client := url.URL{Scheme: "unix", Path: filepath.Join(dir, socketName)}
	if c.Address != "" {
		client = url.URL{Scheme: "http", Host: c.Address}
	}
	cfg := embed.NewConfig()
	if c.CertFile != "" {
		client.Scheme = "https"
		cfg.ClientTLSInfo = transport.TLSInfo{
			CertFile: c.CertFile, KeyFile: c.KeyFile,
			TrustedCAFile: c.CAFile, ClientCertAuth: c.CAFile != "",
		}
	}
	cfg.Dir = filepath.Join(dir, "data")
	cfg.ListenClientUrls = []url.URL{client}
	cfg.ListenPeerUrls = nil // a lone member has no peers
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	cfg.BcryptCost = 4 // the least: only tests give this server users, and the race detector slows hashing
	// Each tick wakes an idle process, but the start waits for up to six of them.
	cfg.TickMs, cfg.ElectionMs, cfg.BackendBatchInterval = 100, 500, time.Second
	cfg.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.StaticConnWindowSize(1 << 20)} // or each call brings a ping
	cfg.AutoCompactionMode, cfg.AutoCompactionRetention = embed.CompactorModeRevision, "1000"
	// etcd logs stack traces even for a clean stop. Its faults reach the user through clients.
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	return cfg
}
