package router

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/router/internal/server"
)

const (
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	maxHeaderBytes    = 64 << 10
	// farewell is how long streams that outlast a drain get to send their error.
	farewell = 2 * time.Second
)

// port is one listener and its server.
type port struct {
	*http.Server
	listener net.Listener
	url      string
}

// serve answers HTTP until ctx ends, and then drains.
func serve(ctx context.Context, cfg Config, routes *server.Server) error {
	requests, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	addresses := []string{cfg.Address}
	if cfg.AdminAddress != "" {
		addresses = append(addresses, cfg.AdminAddress)
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	var ports []*port
	var urls [2]string
	failed := make(chan error, len(addresses))
	for i, address := range addresses {
		handler, err := routes.Handler(i == len(addresses)-1)
		if err != nil {
			return err
		}
		p, err := listen(requests, cfg, address, handler)
		if err != nil {
			return err
		}
		defer p.Close()
		serving.Go(func() { failed <- p.Serve(p.listener) })
		ports, urls[i] = append(ports, p), p.url
	}
	announce(cfg, urls[0], urls[1])

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	cfg.Log.Info("router draining")
	routes.Drain()
	time.Sleep(cfg.ShutdownDelay)
	timeout := time.AfterFunc(cfg.ShutdownTimeout, func() { abort(server.Shutdown()) })
	defer timeout.Stop()
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), cfg.ShutdownTimeout+farewell)
	defer cancel()
	for _, p := range ports { // the admin port goes last, so that the drain can be watched
		if err := p.Shutdown(deadline); err != nil {
			cfg.Log.Warn("closing connections that outlasted the drain", "error", err)
		}
	}
	return nil
}

func announce(cfg Config, url, adminURL string) {
	log := cfg.Log.With("url", url)
	if adminURL != "" {
		log = log.With("admin_url", adminURL)
	}
	log.Info("router listening")
	if host, _, _ := net.SplitHostPort(cfg.Address); !auth.IsLoopback(host) && cfg.APIKey+cfg.APIKeyFile+cfg.TenantsFile == "" {
		cfg.Log.Warn("the router listens beyond loopback with no --api-key")
	}
	if cfg.OnListen != nil {
		cfg.OnListen(url, adminURL)
	}
}

// listen offers HTTP/1.1 only: there a write deadline bounds one write, where in HTTP/2 it
// would end a stream that is merely waiting for its next token.
func listen(requests context.Context, cfg Config, address string, handler http.Handler) (*port, error) {
	var secure *tls.Config
	if cfg.TLSCertFile != "" {
		certificate, err := tls.LoadX509KeyPair(cfg.TLSCertFile, cfg.TLSKeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading --tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	listener, err := net.Listen("tcp", address)
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("the router cannot listen on %s (choose another --host or --port): %w", address, cause.Err)
	} else if err != nil {
		return nil, err
	}
	location := url.URL{Scheme: "http", Host: dialable(address, listener.Addr().(*net.TCPAddr))}
	listener = server.Listener(listener.(*net.TCPListener))
	if secure != nil {
		listener, location.Scheme = tls.NewListener(listener, secure), "https"
	}
	return &port{listener: listener, url: location.String(), Server: &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       server.ConnContext,
		ReadHeaderTimeout: readHeaderTimeout,
		ReadTimeout:       server.ReadTimeout,
		WriteTimeout:      server.WriteTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(cfg.Log.Handler(), slog.LevelWarn),
	}}, nil
}

// dialable is where a client on this machine reaches the listener.
func dialable(asked string, got *net.TCPAddr) string {
	host, _, _ := net.SplitHostPort(asked)
	if got.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, strconv.Itoa(got.Port))
}
