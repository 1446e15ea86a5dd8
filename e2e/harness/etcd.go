//go:build !gpucheck

package harness

import (
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
)

// startEtcd runs an empty etcd in this process, until the test ends.
func startEtcd(t testing.TB) (endpoint string) {
	t.Helper()
	etcd, err := embedded.Start(embedded.Config{Address: "127.0.0.1:0"})
	check(t, err)
	t.Cleanup(etcd.Close)
	return etcd.Endpoint()
}
