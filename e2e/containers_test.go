package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestSecretIsGeneratedOnceAndKept(t *testing.T) {
	dir := t.TempDir()
	generate := func(name string) string {
		if status, output := harness.Run(t, nil, "secret", filepath.Join(dir, name)); status != 0 || output != "" {
			t.Fatalf("status %d: %s", status, output)
		}
		secret, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(secret)
	}
	if first := generate("a"); len(first) < 20 || generate("a") != first || generate("b") == first {
		t.Errorf("the secret %q is short, was replaced, or is not random", first)
	}
	if info, err := os.Stat(filepath.Join(dir, "a")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("others can read the secret: %v, %v", info, err)
	}
	if status, output := harness.Run(t, nil, "secret", harness.WriteFile(t, dir, "blank", "\n")); status != 1 || !strings.Contains(output, "is blank") {
		t.Errorf("a blank file gave status %d: %s", status, output)
	}
}

func TestProbeFollowsAStandaloneEtcd(t *testing.T) {
	etcd := harness.Start(t, nil, "etcd", "--port=0")
	endpoint := regexp.MustCompile(`endpoint=(\S+)\n`)
	harness.Await(t, "etcd is ready", func() bool { return endpoint.MatchString(etcd.Output()) })
	url := endpoint.FindStringSubmatch(etcd.Output())[1]
	harness.Await(t, "the probe passes", func() bool {
		status, _ := harness.Run(t, nil, "probe", url+"/health")
		return status == 0
	})
	if status, output := harness.Run(t, nil, "probe", "--timeout=1m", url+"/missing"); status != 1 || !strings.Contains(output, "404") {
		t.Errorf("a missing page gave status %d: %s", status, output)
	}
	etcd.Stop()
}
