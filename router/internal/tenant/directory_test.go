package tenant

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, contents string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

// watched is a directory that the test polls itself.
type watched struct {
	*Directory
	log bytes.Buffer
}

func open(t *testing.T, sources Sources) *watched {
	t.Helper()
	d, err := Open(sources)
	must(t, err)
	return &watched{Directory: d}
}

func (w *watched) pollTimes(n int) {
	for range n {
		w.poll(slog.New(slog.NewTextHandler(&w.log, nil)))
	}
}

func (w *watched) admits(key string) bool {
	_, ok := w.Client(key)
	return ok
}

func TestAChangeIsSeenHoweverItIsMade(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, dir string){
		"in place, with the same size and time": func(t *testing.T, dir string) {
			before, _ := os.Stat(dir + "/keys")
			must(t, os.Chtimes(write(t, dir+"/keys", "new"), before.ModTime(), before.ModTime()))
		},
		"by renaming": func(t *testing.T, dir string) { must(t, os.Rename(write(t, dir+"/keys~", "new"), dir+"/keys")) },
		"as Kubernetes does": func(t *testing.T, dir string) {
			write(t, dir+"/..second/keys", "new")
			must(t, os.Symlink("..second", dir+"/..data_tmp"))
			must(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
			must(t, os.RemoveAll(dir+"/..first"))
		},
	} {
		dir := t.TempDir()
		write(t, dir+"/..first/keys", "old")
		must(t, os.Symlink("..first", dir+"/..data"))
		must(t, os.Symlink("..data/keys", dir+"/keys"))
		d := open(t, Sources{APIKeyFile: dir + "/keys", AdminKeyFile: dir + "/keys"})
		change(t, dir)
		d.pollTimes(2)
		if d.admits("old") || d.IsAdmin("old") || !d.admits("new") || !d.IsAdmin("new") {
			t.Errorf("%s: the keys did not change: %s", name, &d.log)
		}
	}
}

func TestAFileThatIsBeingWrittenIsNotUsed(t *testing.T) {
	path := write(t, t.TempDir()+"/keys", "first\nsecond\n")
	d := open(t, Sources{APIKeyFile: path})
	for _, part := range []string{"", "fi", "first\n", "first\nsecond\nthird\n"} {
		write(t, path, part)
		d.pollTimes(1)
		if d.admits("fi") || !d.admits("second") || d.log.Len() > 0 {
			t.Errorf("%q was used: %s", part, &d.log)
		}
	}
	if d.pollTimes(1); !d.admits("third") {
		t.Error("the whole file was not used")
	}
}

func TestABadReloadLeavesTheOldSettingsAndIsLoggedOnce(t *testing.T) {
	for flag, good := range map[string]string{"api-key-file": "hush-1", "tenants-file": twoTeams} {
		for name, spoil := range map[string]func(path string){
			"blank":     func(path string) { write(t, path, "\n") },
			"mistaken":  func(path string) { write(t, path, "hush-2\n\x01") },
			"missing":   func(path string) { must(t, os.Remove(path)) },
			"a pipe":    func(path string) { must(t, os.Remove(path)); must(t, syscall.Mkfifo(path, 0o600)) },
			"too large": func(path string) { must(t, os.Truncate(path, maxFileBytes+1)) },
		} {
			path := write(t, t.TempDir()+"/file", good)
			d := open(t, map[string]Sources{"api-key-file": {APIKeyFile: path}, "tenants-file": {TenantsFile: path}}[flag])
			spoil(path)
			d.pollTimes(4)
			log := d.log.String()
			if !d.admits("hush-1") || d.admits("") || !d.HasClientKeys() || d.FilesInForce()[flag] ||
				strings.Count(log, "\n") != 1 || !strings.Contains(log, "--"+flag) || strings.Contains(log, "hush") {
				t.Errorf("%s, %s: %s", flag, name, log)
			}
			must(t, os.Rename(write(t, path+"~", good), path))
			if d.pollTimes(2); !d.FilesInForce()[flag] {
				t.Errorf("%s, %s: the mended file is still refused", flag, name)
			}
		}
	}
}

func TestAPipeIsReadOnce(t *testing.T) {
	path := t.TempDir() + "/pipe"
	must(t, syscall.Mkfifo(path, 0o600))
	go func() { _ = os.WriteFile(path, []byte("piped"), 0o600) }() // Open fails if this does
	d := open(t, Sources{APIKeyFile: path})
	if d.pollTimes(3); !d.admits("piped") || !d.FilesInForce()["api-key-file"] {
		t.Errorf("the key was lost: %s", &d.log)
	}
}

func TestATeamKeepsItsUsageThroughReloads(t *testing.T) {
	path := write(t, t.TempDir()+"/teams", twoTeams)
	d := open(t, Sources{TenantsFile: path})
	team, _ := d.Client("hush-1")
	admit(t, team, time.Now(), Demand{Prompts: 1, Choices: 8})

	write(t, path, "version: 1\ntenants: []")
	if d.pollTimes(2); d.admits("hush-1") || !d.HasClientKeys() {
		t.Fatal("a file with no teams admits callers")
	}
	write(t, path, strings.NewReplacer("hush-1", "rotated", "2.5", "4").Replace(twoTeams))
	d.pollTimes(2)
	team, _ = d.Client("rotated")
	_, err := team.Admit(time.Now(), single(1, 1))
	if refusal(t, err, 429, "it runs 8"); team.Weight() != 4 {
		t.Errorf("the weight is %v", team.Weight())
	}
}

func TestAPIKeysAndTeamsWorkTogether(t *testing.T) {
	dir := t.TempDir()
	d := open(t, Sources{APIKeyFile: write(t, dir+"/keys", "plain\nhush-2"), AdminKey: "admin", TenantsFile: write(t, dir+"/teams", twoTeams)})
	for key, want := range map[string]string{"plain": "", "hush-1": "search", "hush-2": "search", "0123": `Équipe "B"`} {
		if team, ok := d.Client(key); !ok || team.Name() != want || d.IsAdmin(key) {
			t.Errorf("%s: got the team %q, %v", key, team.Name(), ok)
		}
	}
	if d.admits("admin") || d.admits("123") || d.admits("plain\nhush-2") {
		t.Error("a key that no client has was admitted")
	}
}
