//go:build deploy

package deploy

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestInstallFromArchive(t *testing.T) {
	sh, dir := shell{t, os.Environ()}, t.TempDir()
	sh.with("CC_linux_arm64=no-such-cc").refuses("linux/arm64 needs no-such-cc", "scripts/dist.sh", version, dir, "linux/arm64")
	sh.run("scripts/dist.sh", version, dir, runtime.GOOS+"/"+runtime.GOARCH)
	sh.run("sh", "-ec", `cd "$0"; sha256sum --check ./*SHA256SUMS; tar -xzf ./*.tar.gz --strip-components=1`, dir)

	binary := filepath.Join(dir, "baton")
	if got := sh.run(binary, "version"); !strings.HasPrefix(got, "baton "+version+" ") {
		t.Errorf("baton version printed %q", got)
	}
	info, err := buildinfo.ReadFile(binary)
	check(t, err)
	if runtime.GOOS == "linux" && !strings.Contains(info.String(), "github.com/NVIDIA/go-nvml") {
		t.Error("the binary has no NVML")
	}
	sh.run("bash", "-ec", `source "$0"; complete -p baton`, filepath.Join(dir, "completions", "baton.bash"))
	servesFromAnyFolder(t, binary)
}

func TestInstallWithGo(t *testing.T) {
	dir := t.TempDir()
	shell{t, os.Environ()}.with("GOBIN="+dir).run("go", "install", "./cmd/baton")
	servesFromAnyFolder(t, filepath.Join(dir, "baton"))
}

func servesFromAnyFolder(t *testing.T, binary string) {
	flags := harness.WorkerFlags(harness.Model(t, nil))
	t.Setenv("E2E_BATON", binary)
	t.Chdir(t.TempDir())
	router := harness.Up(t, nil, flags...)
	chat(t, router.Client)
	router.Call("GET", "/", nil, nil)
	router.Stop()
}
