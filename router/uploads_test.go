package router

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
)

func padded(size int, more obj) obj {
	return with(obj{"prompt": "a", "max_tokens": 1, "user": strings.Repeat("x", size)}, more)
}

// stall sends the start of a body of unknown length. It returns the function that sends the
// rest, and reads the status.
func (c *cluster) stall(size int) func() int {
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.url, "http://"))
	must(c.t, err)
	c.t.Cleanup(func() { conn.Close() })
	must(c.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", completionsPath, size, strings.Repeat(" ", size))
	must(c.t, err)
	return func() int {
		const rest = `{"prompt":"a"}`
		_, _ = fmt.Fprintf(conn, "%x\r\n%s\r\n0\r\n\r\n", len(rest), rest) // it fails if the router has answered already
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(c.t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
}

func TestStalledUploadsHoldOnlyWhatTheySent(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode)
	var stalled []func() int
	for range 20 {
		stalled = append(stalled, c.stall(270_000))
	}
	c.post(completionsPath, padded(8<<20, nil)).json()
	for _, finish := range stalled {
		equal(t, finish(), http.StatusOK)
	}
}

func TestStalledUploadsThatFillTheBudgetGiveWay(t *testing.T) {
	t.Parallel()
	c := newCluster(t, withMemory(8<<20))
	c.add(discovery.Decode)
	var stalled []func() int
	for range 4 {
		stalled = append(stalled, c.stall(270_000))
		c.post(completionsPath, padded(0, nil)).json()
	}
	statuses := map[int]int{}
	for range 2 { // the stalled have surely been read by the second time
		c.post(completionsPath, padded(1<<20, nil)).json()
	}
	for _, finish := range stalled {
		statuses[finish()]++
	}
	if statuses[http.StatusTooManyRequests] == 0 || statuses[http.StatusOK]+statuses[http.StatusTooManyRequests] != len(stalled) {
		t.Errorf("the stalled uploads got %v", statuses)
	}
}

func TestUploadsThatDoNotFitTogetherAllArrive(t *testing.T) {
	t.Parallel()
	c := newCluster(t, withMemory(8<<20))
	c.add(discovery.Decode)
	body := `{"tokens":[],"user":"` + strings.Repeat("x", 1<<20) + `"}`
	var pending []func() answer
	for range 12 {
		pending = append(pending, c.begin("/detokenize", body))
	}
	for _, wait := range pending {
		wait().json()
	}
}

func TestAQueueOfLargeRequestsShutsOutNobodyElse(t *testing.T) {
	t.Parallel()
	const large = 300_000
	teams := filepath.Join(t.TempDir(), "teams.yaml")
	must(t, os.WriteFile(teams, []byte("version: 1\ntenants:\n- {name: bulk, keys: [bulk-key]}\n- {name: light, keys: [light-key]}\n"), 0o600))
	c := newCluster(t, withMemory(8<<20), func(cfg *Config) { cfg.TenantsFile, cfg.AdminKey = teams, "admin" })
	gate := newGate(0)
	c.add(discovery.Decode, gate.guard)

	answers := make(chan answer, 64)
	sent := 0
	send := func(key string, body obj) {
		sent++
		go func() { answers <- c.post(completionsPath, body, "Authorization", "Bearer "+key, "x-request-id", key) }()
	}
	// The budget has room for four of them, and one may go beyond it.
	for range 5 {
		send("bulk-key", padded(large, obj{"priority": 1}))
		gate.await(t)
	}
	refusal := c.post(completionsPath, padded(large, obj{"priority": 1}), "Authorization", "Bearer bulk-key")
	refusal.refused(429, "--max-memory-bytes")
	equal(t, refusal.header.Get("Retry-After"), "1")

	send("bulk-key", padded(50_000, obj{"priority": 1}))
	gate.await(t)
	for _, key := range []string{"light-key", "bulk-key"} { // another team, and a better priority
		send(key, padded(large, nil))
		gate.await(t)
		shed := <-answers
		sent--
		shed.refused(429, "gave way")
		equal(t, shed.header.Get("x-request-id"), "bulk-key")
	}
	gate.open()
	for range sent {
		if a := <-answers; a.header.Get("x-request-id") == "light-key" {
			a.json()
		}
	}
	c.post(completionsPath, padded(4*large, nil), "Authorization", "Bearer bulk-key").json()
}
