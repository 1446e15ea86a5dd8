//go:build deploy

package deploy

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

const (
	// gateway is the test's own address, as containers see it.
	gateway = "172.17.0.1"
	// runtimeName is the name under which the engine runs this test binary in place of runc.
	runtimeName = "runc-with-host-folders"
)

// startEngine starts a Docker engine that holds stand-ins for the base images, and
// returns a shell whose clients talk to it alone.
func startEngine(t *testing.T) shell {
	interfaces, err := net.Interfaces()
	check(t, err)
	if os.Getppid() != 1 || slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		t.Fatal("this test needs namespaces of its own: run it through make")
	}
	dir := t.TempDir()
	host := shell{t, os.Environ()}
	goFolders := strings.Split(host.run("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
	sh := shell{t, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "DOCKER_HOST=unix:///run/test-engine.sock", "DOCKER_BUILDKIT=0"}}
	sh.run("ip", "link", "set", "lo", "up")
	// This hides the sockets of any other engine. It also holds this one's data, which
	// thus waits for no disk and goes with the namespace.
	sh.run("mount", "-t", "tmpfs", "tmpfs", "/run")

	self, err := os.Executable()
	check(t, err)
	check(t, os.Symlink(self, filepath.Join(dir, runtimeName)))
	cgroup := "baton-test-" + rand.Text()
	config, err := json.Marshal(harness.JSON{
		"hosts": []string{"unix:///run/test-engine.sock"}, "data-root": "/run/test-engine",
		"deprecated-key-path": filepath.Join(dir, "key.json"), "cgroup-parent": cgroup,
		"bip": gateway + "/16", "dns": []string{gateway}, "shutdown-timeout": 1, "log-level": "warn",
		"runtimes": harness.JSON{runtimeName: harness.JSON{"path": filepath.Join(dir, runtimeName)}}, "default-runtime": runtimeName,
	})
	check(t, err)
	t.Cleanup(func() {
		_, _ = sh.try("ip", "link", "delete", "docker0") // absent if the engine never started
		removeCgroups(cgroup)
	})
	sh.serve(syscall.SIGTERM, "dockerd", "--config-file", harness.WriteFile(t, dir, "daemon.json", string(config)))
	harness.Eventually(t, func() error {
		_, err := sh.try("docker", "version")
		return err
	})
	t.Cleanup(func() {
		_, _ = sh.try("sh", "-c", "docker ps -aq | xargs -r docker rm -f; docker network prune -f")
	})
	sh.run(append([]string{"e2e/deploy/testdata/standins.sh"}, append(goFolders, self)...)...)
	return sh
}

// removeCgroups removes the empty groups that an engine leaves, one in each hierarchy.
func removeCgroups(name string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == name {
			_ = os.Remove(path)
			return fs.SkipDir
		}
		return nil
	})
}

// runContainer is runc, except that a container whose image lists folders in HOST_FOLDERS
// gets them from this machine. The stand-in for the Go image thus borrows a toolchain and
// warm caches, where copies would take minutes to import and to fill.
func runContainer(args []string) error {
	if i := slices.Index(args, "--bundle"); i >= 0 {
		if err := addHostFolders(filepath.Join(args[i+1], "config.json")); err != nil {
			return err
		}
	}
	runc, err := exec.LookPath("runc")
	if err != nil {
		return err
	}
	return syscall.Exec(runc, append([]string{runc}, args...), os.Environ())
}

func addHostFolders(specFile string) error {
	data, err := os.ReadFile(specFile)
	if err != nil {
		return err
	}
	var spec map[string]any
	var process struct{ Process struct{ Env []string } }
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.UseNumber()
	if err := errors.Join(decoder.Decode(&spec), json.Unmarshal(data, &process)); err != nil {
		return err
	}
	for _, variable := range process.Process.Env {
		if folders, ok := strings.CutPrefix(variable, "HOST_FOLDERS="); ok {
			for folder := range strings.SplitSeq(folders, ",") {
				path, mode, _ := strings.Cut(folder, ":")
				mount := harness.JSON{"type": "bind", "source": path, "destination": path, "options": []string{"rbind", mode}}
				spec["mounts"] = append(spec["mounts"].([]any), mount)
			}
		}
	}
	if data, err = json.Marshal(spec); err != nil {
		return err
	}
	return os.WriteFile(specFile, data, 0o600)
}
