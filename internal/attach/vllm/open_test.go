package vllm_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/testkit/standin"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestOpenFindsWhatTheEngineIs(t *testing.T) {
	s := serve(t, perRequestMetrics, tokenDetails, "--block-size=32", "--num-gpu-blocks-override=50", "--enable-lora", "--lora-modules=poet=/poet")
	d := s.open()
	info := d.Info()
	if info.Name != "tiny" || !slices.Equal(info.Aliases, []string{"small"}) || !strings.HasSuffix(info.Source, "llama") {
		t.Errorf("the names are %q, %q and %q", info.Name, info.Aliases, info.Source)
	}
	if info.ContextLength != 256 || info.PageSize != 32 || info.KVTokens != 1600 || !info.PrefixCache || !info.Generates {
		t.Errorf("the sizes are wrong: %+v", info)
	}
	if e := info.Engine; e.GetKind() != "vllm" || e.GetVersion() == "" || !e.GetSerialHandoff() || info.Role != stage.Decode || len(info.Warnings) > 0 {
		t.Errorf("the engine is %+v", info)
	}
	load, err := d.Load(t.Context())
	if err != nil || !slices.Equal(load.Adapters, []string{"poet"}) || load.Run == "" {
		t.Errorf("the load is %+v, %v", load, err)
	}
	check(t, d.Probe(t.Context()))
}

func TestMissingFiguresAreOnlyWarnings(t *testing.T) {
	s := serve(t, "--no-enable-prefix-caching")
	d := s.open()
	warnings := strings.Join(d.Info().Warnings, "\n")
	if !strings.Contains(warnings, perRequestMetrics) || !strings.Contains(warnings, tokenDetails) || d.Info().PrefixCache {
		t.Errorf("the engine is %+v", d.Info())
	}
	if a := generate(t, d, greedy(3), nil); len(a.tokens) != 3 || len(a.Stages) > 0 || a.CachedTokens != nil {
		t.Errorf("the answer is %+v", a)
	}

	s.answer("/metrics", http.StatusOK, "python_info 1\n")
	d = s.open()
	if _, err := d.Load(t.Context()); err != nil || !strings.Contains(d.Info().Warnings[0], "--disable-log-stats") {
		t.Errorf("without statistics: %v, %q", err, d.Info().Warnings)
	}
}

func TestOnlyEnginesWithNIXLPair(t *testing.T) {
	x := servePair(t)
	prefill, decode, alone := x.prefill.Info(), x.decode.Info(), serve(t).open().Info()
	if prefill.Role != stage.Prefill || decode.Role != stage.Decode {
		t.Errorf("the roles are %s and %s", prefill.Role, decode.Role)
	}
	if prefill.Transport != decode.Transport || alone.Transport == prefill.Transport {
		t.Errorf("the transports are %q, %q and %q", prefill.Transport, decode.Transport, alone.Transport)
	}
	x.p.awaitEmpty()

	x.d.answer("/version", http.StatusOK, `{"version":"9.0.0"}`)
	if x.d.open().Info().Transport == prefill.Transport {
		t.Error("engines of different versions pair")
	}
	// An older engine does not show its kv_role.
	x.p.answer("/version", http.StatusOK, `{"version":"0.20.1"}`)
	if role := x.p.open().Info().Role; role != stage.Decode {
		t.Errorf("an older engine is taken for %s", role)
	}
}

func TestDevelopmentModeTellsMore(t *testing.T) {
	s := serve(t)
	s.answer("/server_info", http.StatusOK, `{"vllm_config": {
		"model_config": {"tokenizer": "other/tokenizer"},
		"scheduler_config": {"max_num_batched_tokens": 512, "max_num_seqs": 7},
		"kv_transfer_config": {"kv_connector": "MultiConnector", "kv_role": "kv_both",
			"kv_connector_extra_config": {"connectors": [{"kv_connector": "LMCacheConnectorV1"}, {"kv_connector": "NixlConnector"}]}}}}`)
	d, err := s.tryOpen("", driver.Options{Role: stage.Prefill})
	check(t, err)
	if info := d.Info(); info.TextSource != "other/tokenizer" || info.MaxStepTokens != 512 || info.MaxRunningRequests != 7 {
		t.Errorf("the engine is %+v", info)
	}
	if got, want := d.Info().Transport, serve(t, consumer).open().Info().Transport; got != want {
		t.Errorf("the transport is %q, and %q without development mode", got, want)
	}

	s.answer("/server_info", http.StatusInternalServerError, "")
	s.open()
}

func TestMistakesNameTheirRemedy(t *testing.T) {
	transfer := func(config string) func(*server) {
		return func(s *server) {
			s.answer("/server_info", http.StatusOK, `{"vllm_config":{"kv_transfer_config":`+config+`}}`)
		}
	}
	for name, c := range map[string]struct {
		flags  []string
		change func(*server)
		role   stage.Role
		want   string
	}{
		"no key":            {flags: []string{"--api-key=secret"}, want: "--engine-api-key-file"},
		"no connector":      {role: stage.Prefill, want: "--kv-transfer-config"},
		"another connector": {change: transfer(`{"kv_connector":"LMCacheConnectorV1"}`), role: stage.Prefill, want: "--kv-connector nixl"},
		"a producer":        {flags: []string{producer}, role: stage.Decode, want: "attach it as prefill"},
		"a consumer":        {change: transfer(`{"kv_connector":"NixlConnector","kv_role":"kv_consumer"}`), role: stage.Prefill, want: "attach it as decode"},
		"no token ids": {
			change: func(s *server) { s.answer("/v1/completions", http.StatusOK, `{"choices":[{"text":"a"}]}`) },
			want:   "upgrade",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, c.flags...)
			if c.change != nil {
				c.change(s)
			}
			_, err := s.tryOpen("", driver.Options{Role: c.role})
			if _, ok := errors.AsType[*driver.SetupError](err); !ok || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want a sentence with %q", err, c.want)
			}
		})
	}
}

func TestOtherServersAreNotVLLM(t *testing.T) {
	s := serve(t)
	for _, body := range []string{`{"data":[{"id":"tiny","owned_by":"sglang"}]}`, `{"data":[]}`, "<html>"} {
		s.answer("/v1/models", http.StatusOK, body)
		if _, err := s.tryOpen("", driver.Options{}); !errors.Is(err, driver.ErrOtherKind) {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestAPoolingModelIsProbedByItsOwnRoute(t *testing.T) {
	s := serve(t, "--runner=pooling")
	d := s.open()
	check(t, d.Probe(t.Context()))
	a := generate(t, d, forwarded("/v1/embeddings", `{"input":"a b c"}`), nil)
	if d.Info().Generates || a.Result != batonv1.Result_RESULT_REPLIED || !strings.Contains(string(a.reply), `"embedding"`) || a.usage.GetPromptTokens() == 0 {
		t.Errorf("the engine is %+v, and answers %s", d.Info(), a.reply)
	}
}

func TestLoadSumsTheRanks(t *testing.T) {
	s := serve(t)
	s.answer("/metrics", http.StatusOK, `# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0"} 3.0
vllm:num_requests_running{engine="1"} 4.0
vllm:num_requests_waiting{engine="0"} 10.0
vllm:num_requests_waiting{engine="1"} 2.0
vllm:num_requests_kv_fetch_by_stage{engine="0",stage="waiting_to_start"} 1.0
vllm:num_requests_kv_fetch_by_stage{engine="0",stage="in_progress"} 2.0
vllm:num_requests_kv_fetch_by_stage{engine="1",stage="in_progress"} 2.0
vllm:num_requests_kv_fetch_by_stage{engine="0",stage="completed_waiting"} 3.0
vllm:kv_cache_usage_perc{engine="0"} 0.5
vllm:kv_cache_usage_perc{engine="1"} 0.25
vllm:cache_config_info{engine="0",block_size="10",num_gpu_blocks="200",kv_cache_size_tokens="1000"} 1.0
vllm:cache_config_info{engine="1",block_size="10",num_gpu_blocks="200",kv_cache_size_tokens="1000"} 1.0
`)
	d := s.open()
	load, err := d.Load(t.Context())
	check(t, err)
	if q := load.Queues; q.GetWaiting() != 7 || q.GetPrealloc() != 1 || q.GetTransfer() != 4 || load.Running != 7 || load.UsedTokens != 750 || d.Info().KVTokens != 2000 {
		t.Errorf("the load is %+v, of %d tokens", load, d.Info().KVTokens)
	}
}

func TestLoadOfOlderAndSleepingEngines(t *testing.T) {
	s := serve(t, consumer)
	d := s.open()
	s.answer("/metrics", http.StatusOK, "vllm:num_requests_waiting 5\nvllm:num_requests_waiting_by_reason{reason=\"deferred\"} 2\n")
	if load, err := d.Load(t.Context()); err != nil || load.Queues.GetWaiting() != 3 || load.Queues.GetTransfer() != 2 {
		t.Errorf("the load is %+v, %v", load, err)
	}
	s.answer("/metrics", http.StatusOK, "vllm:engine_sleep_state{sleep_state=\"weights_offloaded\"} 1\n")
	if _, err := d.Load(t.Context()); !errors.Is(err, driver.ErrUnreachable) {
		t.Errorf("a sleeping engine gives %v", err)
	}
}

func TestProgressMovesWithinAPrefillAndNotWhileFrozen(t *testing.T) {
	s := serve(t)
	d := s.open()
	progress := func() float64 {
		load, err := d.Load(t.Context())
		check(t, err)
		return load.Progress
	}
	before := progress()
	generate(t, d, greedy(2), nil)
	s.await("the request is counted", func(state standin.State) bool { return state.Finished == 2 })
	s.awaitEmpty()
	check(t, s.Freeze())
	if after := progress(); after == before || progress() != after {
		t.Errorf("progress went from %v to %v, and is now %v", before, after, progress())
	}

	s.answer("/metrics", http.StatusOK, "vllm:prompt_tokens_total 9e+11\nvllm:kv_cache_usage_perc 0.100\n")
	before = progress()
	s.answer("/metrics", http.StatusOK, "vllm:prompt_tokens_total 9e+11\nvllm:kv_cache_usage_perc 0.101\n")
	if progress() == before {
		t.Error("a chunk of a prompt is no progress")
	}
}

func TestTokenize(t *testing.T) {
	s := serve(t)
	d := s.open()
	for _, sample := range []driver.Sample{{Text: "hello there"}, {Messages: []byte(`[{"role":"user","content":"hi"}]`)}} {
		path, body := "/v1/completions", driver.Fields{"max_tokens": []byte("1")}
		if sample.Text != "" {
			body.Set("prompt", sample.Text)
		} else {
			path, body["messages"] = "/v1/chat/completions", sample.Messages
		}
		want := generate(t, d, forwarded(path, encode(t, body)), nil).usage.GetPromptTokens()
		if ids, err := d.Tokenize(t.Context(), sample); err != nil || len(ids) != int(want) {
			t.Errorf("got %v and %v, want %d tokens", ids, err, want)
		}
	}
	s.answer("/tokenize", http.StatusNotFound, "")
	if _, err := d.Tokenize(t.Context(), driver.Sample{Text: "a"}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without the route: %v", err)
	}
}

func TestFlushCache(t *testing.T) {
	if err := serve(t).open().FlushCache(t.Context()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without development mode: %v", err)
	}
	t.Setenv("VLLM_SERVER_DEV_MODE", "1")
	s := serve(t, tokenDetails)
	d := s.open()
	generate(t, d, greedy(1), nil)
	s.awaitEmpty()
	check(t, d.FlushCache(t.Context()))
	if cached := *generate(t, d, greedy(1), nil).CachedTokens; cached != 0 {
		t.Errorf("%d tokens are still cached", cached)
	}
	s.answer("/reset_prefix_cache", http.StatusOK, `{"success":false}`)
	if d.FlushCache(t.Context()) == nil {
		t.Error("a flush that failed gives no error")
	}
}

func TestAnEncoderHasNoPool(t *testing.T) {
	s := serve(t, "--runner=pooling")
	s.answer("/metrics", http.StatusOK, `vllm:cache_config_info{block_size="128",num_gpu_blocks="1",kv_cache_size_tokens="None"} 1.0`+"\n")
	if tokens := s.open().Info().KVTokens; tokens != 0 {
		t.Errorf("its pool has %d tokens", tokens)
	}
}
