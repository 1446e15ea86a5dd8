package harness

import (
	"os"
	"regexp"
	"testing"
)

// Up runs `baton up` on a free port, and returns when it has printed its curl line.
func Up(t testing.TB, env []string, flags ...string) *Router {
	t.Helper()
	return UpBinary(t, "", env, flags...)
}

// UpBinary is Up for the baton at a path. An empty path means the one under test.
func UpBinary(t testing.TB, binary string, env []string, flags ...string) *Router {
	t.Helper()
	// The folder takes what a killed launcher leaves. t.TempDir's paths are too long for a socket.
	scratch, err := os.MkdirTemp("", "up")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(scratch) })

	p := StartBinary(t, binary, append(env, "TMPDIR="+scratch), append([]string{"up", "--supervised=up", "--port=0"}, flags...)...)
	r := &Router{Process: p, Client: &Client{t: t, Key: flagValue(flags, "api-key"), AdminKey: flagValue(flags, "admin-key")}}
	curl := regexp.MustCompile(`curl .*?(https?://[^/]+)/v1/`)
	p.await("it is ready", func() bool { return curl.MatchString(p.Stdout()) })
	r.URL = curl.FindStringSubmatch(p.Stdout())[1]
	return r
}
