package embedded

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	scratch, err := os.MkdirTemp("/tmp", "etcd") // short enough for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	t.Setenv("TMPDIR", scratch)

	live, err := Start(Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer live.Close()
	if info, err := os.Stat(live.dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's folder is not private: %v, %v", info, err)
	}

	dead := filepath.Join(scratch, dirPrefix+"dead")
	if err := os.Mkdir(dead, 0o700); err != nil {
		t.Fatal(err)
	}
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dead, socketName)})
	if err != nil {
		t.Fatal(err)
	}
	socket.SetUnlinkOnClose(false)
	socket.Close()
	for _, dir := range []string{live.dir, dead} {
		if err := os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
	}

	RemoveAbandoned()
	if left, _ := filepath.Glob(filepath.Join(scratch, "*")); len(left) != 1 || left[0] != live.dir {
		t.Errorf("left %v, want only %s", left, live.dir)
	}
}
