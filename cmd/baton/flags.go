package main

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

type logFlags struct {
	Format string     `name:"log-format" enum:"text,json" default:"text" help:"Log format: ${enum}."`
	Level  slog.Level `name:"log-level" default:"info" help:"Least severe level to log: debug, info, warn or error."`
}

func (f logFlags) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.Level}
	if f.Format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// clusterFlags join a router or a worker to its cluster.
type clusterFlags struct {
	Etcd             []string `group:"Membership" default:"http://127.0.0.1:2379" placeholder:"URL" help:"etcd endpoints (default: ${default})."`
	Cluster          string   `group:"Membership" default:"default" help:"Name that keeps clusters on one etcd apart."`
	EtcdUser         string   `group:"Membership" placeholder:"NAME" help:"etcd user."`
	EtcdPassword     string   `group:"Membership" placeholder:"PASSWORD" help:"That user's password."`
	EtcdPasswordFile string   `group:"Membership" placeholder:"FILE" help:"File that holds the password."`
	EtcdCA           string   `group:"Membership" name:"etcd-tls-ca" placeholder:"FILE" help:"Authority that signed etcd's certificate."`
	EtcdCert         string   `group:"Membership" name:"etcd-tls-cert" placeholder:"FILE" help:"Client certificate for etcd."`
	EtcdKey          string   `group:"Membership" name:"etcd-tls-key" placeholder:"FILE" help:"Key of that certificate."`

	Access accessFlags `embed:"" group:"Access within the cluster"`
}

type accessFlags struct {
	ClusterSecret     string `placeholder:"SECRET" help:"Secret that guards gRPC and the KV port and signs registrations."`
	ClusterSecretFile string `placeholder:"FILE" help:"File that holds the cluster secret."`
	ClusterCert       string `name:"cluster-tls-cert" placeholder:"FILE" help:"Certificate for mutual TLS on gRPC and the KV port."`
	ClusterKey        string `name:"cluster-tls-key" placeholder:"FILE" help:"Key of that certificate."`
	ClusterCA         string `name:"cluster-tls-ca" placeholder:"FILE" help:"Authority whose certificates admit a peer."`
	Insecure          bool   `help:"Let a worker listen beyond loopback with neither a secret nor TLS."`
}

func (f clusterFlags) discovery() discovery.Config {
	return discovery.Config{
		Endpoints: f.Etcd, Cluster: f.Cluster,
		CAFile: f.EtcdCA, CertFile: f.EtcdCert, KeyFile: f.EtcdKey,
		Username: f.EtcdUser, Password: f.EtcdPassword, PasswordFile: f.EtcdPasswordFile,
	}
}

func (f clusterFlags) auth() auth.Config {
	a := f.Access
	return auth.Config{
		Secret: a.ClusterSecret, SecretFile: a.ClusterSecretFile,
		CertFile: a.ClusterCert, KeyFile: a.ClusterKey, CAFile: a.ClusterCA,
		Insecure: a.Insecure,
	}
}

// dropServiceLinks unsets the BATON_ variables that are not settings. For a Service named
// baton or baton-metrics, Kubernetes sets BATON_PORT or BATON_METRICS_PORT to tcp://…, and
// Compose passes a variable that was never given as an empty one.
func dropServiceLinks() {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		scheme, _, isURL := strings.Cut(value, "://")
		isLink := isURL && strings.HasSuffix(name, "_PORT") && (scheme == "tcp" || scheme == "udp" || scheme == "sctp")
		if strings.HasPrefix(name, "BATON_") && (isLink || value == "") {
			os.Unsetenv(name)
		}
	}
}
