//go:build gpucheck

package harness

import (
	"regexp"
	"testing"
)

// startEtcd runs `baton etcd` until the test ends. The archive of `make gpu-check` has no room for a second copy of the server.
func startEtcd(t testing.TB) (endpoint string) {
	t.Helper()
	p, logged := Start(t, nil, "etcd", "--supervised=etcd", "--port=0"), regexp.MustCompile(`etcd ready.*(http://[\d.]+:\d+)\D`)
	p.await("it listens", func() bool { return logged.MatchString(p.Output()) })
	return logged.FindStringSubmatch(p.Output())[1]
}
