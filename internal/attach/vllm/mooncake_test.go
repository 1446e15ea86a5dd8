package vllm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/testkit/standin"
	face "github.com/baton-serving/baton/internal/testkit/standin/vllm"
)

const (
	mooncakeProducer = `--kv-transfer-config={"kv_connector":"MooncakeConnector","kv_role":"kv_producer"}`
	mooncakeConsumer = `--kv-transfer-config={"kv_connector":"MooncakeConnector","kv_role":"kv_consumer"}`
	devMode          = "--server-dev-mode"
)

// serveMooncakePair has engines that do not show their connector.
func serveMooncakePair(t *testing.T, flags ...string) *pair {
	t.Helper()
	p, d := serve(t, append(flags, mooncakeProducer)...), serve(t, append(flags, mooncakeConsumer)...)
	options := driver.Options{Connector: driver.Mooncake, BootstrapPort: p.face.(*face.Server).BootstrapPort()}
	return &pair{p: p, d: d, prefill: p.openWith(options), decode: d.openWith(options)}
}

// eachConnector runs a test with a pair of engines for each connector.
func eachConnector(t *testing.T, name string, test func(*testing.T, *pair)) {
	for connector, serve := range map[string]func(*testing.T, ...string) *pair{"nixl": servePair, "mooncake": serveMooncakePair} {
		t.Run(name+"/"+connector, func(t *testing.T) {
			t.Parallel()
			test(t, serve(t))
		})
	}
}

// bootstrapServer answers /query, and returns its port.
func bootstrapServer(t *testing.T, ranks string) uint16 {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the bootstrap server was sent the engine's key")
		}
		_, _ = io.WriteString(w, ranks)
	}))
	t.Cleanup(server.Close)
	return uint16(server.Listener.Addr().(*net.TCPAddr).Port)
}

func TestMooncakeSplitsAnAnswer(t *testing.T) {
	x, attempt := serveMooncakePair(t), greedy(8)
	got, want := x.split(t, attempt).tokens, oracle(t).Greedy("", attempt.GetTokens(), 8)
	if !slices.Equal(got, want) || x.d.state().ImportedTokens == 0 || x.prefill.Info().Role != stage.Prefill {
		t.Errorf("got %v, want %v, and the decode engine has %+v", got, want, x.d.state())
	}
	x.p.awaitEmpty()
}

func TestMooncakeIsFoundInDevelopmentModeAndNeverPairsWithNIXL(t *testing.T) {
	p, d := serve(t, mooncakeProducer, devMode), serve(t, mooncakeConsumer, devMode)
	x := &pair{p: p, d: d, prefill: p.open(), decode: d.open()}
	x.split(t, greedy(3))
	if d.state().ImportedTokens == 0 {
		t.Error("the request was not split")
	}
	found, told, other := x.prefill.Info().Transport, serveMooncakePair(t).decode.Info().Transport, serve(t, consumer).open().Info().Transport
	if found != told || found == other {
		t.Errorf("the transport is %q if found, %q if told, and %q with NIXL", found, told, other)
	}
	if hidden := serve(t, mooncakeConsumer).open().Info(); hidden.Transport == found || !strings.Contains(hidden.Warnings[0], "--kv-connector") {
		t.Errorf("an engine that hides its connector is %+v", hidden)
	}
}

func TestAFirstTokenThatStopsTheAnswerStillLeavesMooncakesBlocks(t *testing.T) {
	first := oracle(t).Greedy("", []int32{21, 22, 23}, 1)[0]
	x := serveMooncakePair(t)
	x.split(t, forwarded("/v1/completions", fmt.Sprintf(`{"prompt":[21,22,23],"temperature":0,"stop_token_ids":[%d]}`, first)))
	if x.d.state().ImportedTokens == 0 {
		t.Error("the request was not split")
	}
	x.p.awaitEmpty()
}

func TestMooncakeOffersBlocksOnlyAfterAnEndByLength(t *testing.T) {
	x := serveMooncakePair(t)
	for _, c := range []struct{ path, length, stop string }{
		{"/v1/chat/completions", `{"choices":[{"finish_reason":"length"}]}`, `{"choices":[{"finish_reason":"stop"}]}`},
		{"/v1/responses", `{"status":"incomplete"}`, `{"status":"completed"}`},
		{"/v1/messages", `{"stop_reason":"max_tokens"}`, `{"stop_reason":"end_turn"}`},
	} {
		for reply, held := range map[string]bool{c.length: true, c.stop: false} {
			prefill, decode := x.p.record(c.path, reply), x.d.record(c.path, `{}`)
			x.split(t, forwarded(c.path, `{"stop":["a"],"stop_sequences":["a"]}`))
			first, second := (<-prefill).fields, (<-decode).fields
			if first["stop"] != nil || first["stop_sequences"] != nil || first.IsTrue("ignore_eos") == (c.path == "/v1/messages") {
				t.Errorf("%s: the prefill engine got %s", c.path, encode(t, first))
			}
			if second["stop"] == nil || second["ignore_eos"] != nil || (second["kv_transfer_params"] != nil) != held {
				t.Errorf("after %s the decode engine got %s", reply, encode(t, second))
			}
		}
	}
}

func TestMooncakeNamesTheRankThatHasThePrompt(t *testing.T) {
	p := serve(t, mooncakeProducer, "--api-key=secret")
	port := bootstrapServer(t, `{"0":{"engine_id":"e_dp0"},"1":{"engine_id":"e_dp1"}}`)
	prefill, err := p.tryOpen("secret", driver.Options{Connector: driver.Mooncake, BootstrapHost: "::1", BootstrapPort: port})
	check(t, err)
	x, ranks, ids := &pair{prefill: prefill}, map[string]bool{}, map[string]bool{}
	for range 2 {
		requests := p.record("/v1/completions", `{"choices":[{"finish_reason":"length"}]}`)
		handoff, _ := x.handOff(t, greedy(5))
		sent := <-requests
		rank, id := sent.header.Get("X-Data-Parallel-Rank"), string(sent.fields.Object("kv_transfer_params")["transfer_id"])
		want := fmt.Sprintf(`"transfer_id":%s,"remote_engine_id":"e_dp%s","remote_bootstrap_addr":"http://[::1]:%d"`, id, rank, port)
		if !strings.Contains(string(handoff), want) {
			t.Errorf("the handoff is %s, want %s in it", handoff, want)
		}
		ranks[rank], ids[id] = true, true
	}
	if len(ranks) != 2 || len(ids) != 2 {
		t.Errorf("the ranks are %v, and the ids %v", ranks, ids)
	}
	if handoff, _ := x.handOff(t, forwarded("/v1/responses", `{}`)); string(handoff) != "{}" {
		t.Errorf("a route that takes no rank is split: %s", handoff)
	}
}

func TestMooncakesBlocksAreNotReleasedAfterTheirRead(t *testing.T) {
	x, attempt := serveMooncakePair(t), forwarded("/v1/completions", `{"prompt":"a few words","max_tokens":50,"ignore_eos":true}`)
	handoff, _ := x.handOff(t, attempt)
	check(t, x.d.HoldAfter(2))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := x.decode.Generate(ctx, attempt, handoff, new(answer).emit)
		ended <- err
	}()
	x.d.await("the request is held", func(s standin.State) bool { return s.Held[standin.Decode] == 1 })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	requests, err := x.d.Requests()
	check(t, err)
	if n := len(slices.DeleteFunc(requests, func(r standin.Received) bool { return !strings.Contains(r.Body, "transfer_id") })); n != 1 {
		t.Errorf("the decode engine was given the transfer %d times", n)
	}
}

func TestTheOperatorsWordOnAConnector(t *testing.T) {
	want := serve(t, consumer).open().Info().Transport
	silent := serve(t, producer)
	silent.answer("/metrics", http.StatusOK, "python_info 1\n")
	other := serve(t)
	other.answer("/server_info", http.StatusOK, `{"vllm_config":{"kv_transfer_config":{"kv_connector":"MooncakeConnector","kv_connector_module_path":"own.module"}}}`)
	for name, s := range map[string]*server{"without statistics": silent, "another connector": other} {
		info := s.openWith(driver.Options{Role: stage.Prefill, Connector: driver.NIXL}).Info()
		if info.Role != stage.Prefill || info.Transport != want {
			t.Errorf("%s: the engine is %+v, want the transport %q", name, info, want)
		}
	}
}

func TestAWrongWordOnAConnectorNamesItsRemedy(t *testing.T) {
	mooncake := func(role stage.Role, port uint16) driver.Options {
		return driver.Options{Connector: driver.Mooncake, Role: role, BootstrapPort: port}
	}
	for name, c := range map[string]struct {
		flags   []string
		options driver.Options
		want    string
	}{
		"NIXL is shown":     {[]string{consumer}, mooncake(stage.Decode, 0), "has NixlConnector"},
		"Mooncake is shown": {[]string{mooncakeConsumer, devMode}, driver.Options{Connector: driver.NIXL}, "give --kv-connector mooncake"},
		"none is shown":     {[]string{devMode}, driver.Options{Connector: driver.NIXL}, "has no KV connector"},
		"a hidden producer": {[]string{mooncakeProducer}, mooncake(stage.Decode, 0), "attach it as prefill"},
		"no word":           {[]string{mooncakeProducer}, driver.Options{Role: stage.Prefill}, "--kv-connector nixl or mooncake"},
		"another server":    {[]string{mooncakeProducer}, mooncake(stage.Prefill, bootstrapServer(t, "<html>")), "--bootstrap-port"},
		"no rank":           {[]string{mooncakeProducer}, mooncake(stage.Prefill, bootstrapServer(t, "{}")), "lists no rank"},
	} {
		_, err := serve(t, c.flags...).tryOpen("", c.options)
		if _, ok := errors.AsType[*driver.SetupError](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want a sentence with %q", name, err, c.want)
		}
	}
}
