//go:build peers

package attachbench

import (
	"bufio"
	"encoding/json"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/e2e/peers"
	"github.com/baton-serving/baton/internal/cli/plan"
)

// BenchmarkAddedTTFT sends 1,000-token prompts to idle, instant stand-ins, in turn straight and
// through Baton. A straight request to a pair makes the engines' own two calls.
func BenchmarkAddedTTFT(b *testing.B) {
	for _, kind := range engineKinds {
		for prefill, name := range []string{"unsplit", "split"} {
			b.Run(kind.name+"/"+name, func(b *testing.B) {
				fleet := kind.startEngines(b, harness.Model(b, nil), plan.Fleet{Prefill: prefill, Decode: 1}, func(int) []string { return nil })
				router := startBaton(b, fleet, "--local-prefill=never")
				var straight, through []time.Duration
				for b.Loop() {
					straight = append(straight, timeToFirst(b, func(body harness.JSON) io.ReadCloser { return kind.callEngines(b, fleet, body) }))
					through = append(through, timeToFirst(b, func(body harness.JSON) io.ReadCloser { return complete(b, router.URL, body) }))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(percentile(straight, 50), "straight-p50-ms")
				b.ReportMetric(percentile(through, 50)-percentile(straight, 50), "added-p50-ms")
				b.ReportMetric(percentile(through, 90)-percentile(straight, 90), "added-p90-ms")
			})
		}
	}
}

func percentile(times []time.Duration, p int) float64 {
	slices.Sort(times)
	return 1000 * times[len(times)*p/100].Seconds()
}

func timeToFirst(b *testing.B, send func(harness.JSON) io.ReadCloser) time.Duration {
	prompt := make([]byte, 1000)
	for i := range prompt {
		prompt[i] = '0' + byte(rand.IntN(10))
	}
	body := harness.JSON{"model": harness.ModelName, "prompt": string(prompt), "max_tokens": 4, "temperature": 0, "ignore_eos": true, "stream": true}
	time.Sleep(20 * time.Millisecond) // until the last request's reports have passed
	began := time.Now()
	reply := send(body)
	defer reply.Close()
	lines := bufio.NewReader(reply)
	first, err := lines.ReadString('\n')
	took := time.Since(began)
	if err != nil || !strings.Contains(first, `"text"`) {
		b.Fatalf("the stream began with %q: %v", first, err)
	}
	_, err = io.Copy(io.Discard, lines)
	must(b, err)
	return took
}

func complete(b *testing.B, url string, body harness.JSON) io.ReadCloser {
	reply, err := harness.NewClient(b, url).Do(b.Context(), http.MethodPost, "/v1/completions", body)
	must(b, err)
	return reply
}

// callEngines is the least that any router must do.
func (k engineKind) callEngines(b *testing.B, fleet peers.Fleet, body harness.JSON) io.ReadCloser {
	if len(fleet.Prefill) == 0 {
		return complete(b, fleet.Decode[0], body)
	}
	prefill, first := fleet.Prefill[0], maps.Clone(body)
	first["stream"], first["max_tokens"] = false, 1
	if k.peer == peers.SGLang {
		room := harness.JSON{"bootstrap_host": "127.0.0.1", "bootstrap_port": prefill.BootstrapPort, "bootstrap_room": rand.Int64()}
		maps.Copy(first, room)
		maps.Copy(body, room)
		go func() {
			// If this call fails, so does the other.
			_, _ = harness.NewClient(b, prefill.URL).Try(b.Context(), first)
		}()
		return complete(b, fleet.Decode[0], body)
	}
	first["kv_transfer_params"] = harness.JSON{"do_remote_decode": true, "do_remote_prefill": false}
	var reply struct {
		Handoff json.RawMessage `json:"kv_transfer_params"`
	}
	harness.NewClient(b, prefill.URL).Call(http.MethodPost, "/v1/completions", first, &reply)
	body["kv_transfer_params"] = reply.Handoff
	return complete(b, fleet.Decode[0], body)
}
