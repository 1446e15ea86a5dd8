package attach

import (
	"net/http"
	"reflect"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// flagsFor picks the flags of the fleet's kind of engine.
func (f *fleet) flagsFor(vllm, sglang []string) []string {
	if f.kind == "vllm" {
		return vllm
	}
	return sglang
}

func TestAnAdapterIsServedByNameOnTheEnginesThatHaveIt(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		lora := f.flagsFor([]string{"--enable-lora", "--lora-modules=sql=/adapters/sql"}, []string{"--lora-paths=sql=/adapters/sql"})
		f.split(discovery.Prefill)
		f.split(discovery.Decode)
		p, d := f.split(discovery.Prefill, lora...), f.split(discovery.Decode, lora...)

		var models struct{ Data []struct{ ID string } }
		f.router.Call(http.MethodGet, "/v1/models", nil, &models)
		if len(models.Data) != 2 || models.Data[1].ID != "sql" {
			t.Errorf("the models are %v", models.Data)
		}
		for seed, name := range []string{"sql", harness.ModelName + ":sql", "sql", "sql"} {
			prompt := harness.Prompt(seed, 200)
			base := f.complete(prompt, 10) // whose cached pages are of no use to the adapter
			answer := f.router.Complete(greedy(prompt, 10, harness.JSON{"model": name}))
			if want := f.model.Greedy("sql", prompt, 10); !slices.Equal(answer.Tokens, want) || slices.Equal(want, base.Tokens) {
				t.Errorf("%s gives %v, want %v, and the base model gives %v", name, answer.Tokens, want, base.Tokens)
			}
			timings := answer.Timings
			if timings.Attempts != 1 || timings.Worker("prefill_forward") != p.sidecar.ID || timings.Worker("decode_forward") != d.sidecar.ID {
				t.Errorf("%s was not sent straight to the engines that have it: %+v", name, timings)
			}
		}
		f.awaitFree()
	})
}

func TestAChatWithAnImageIsSplit(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		multimodal := f.flagsFor([]string{"--multimodal"}, []string{"--enable-multimodal"})
		f.split(discovery.Prefill, multimodal...)
		d := f.split(discovery.Decode, multimodal...)
		alone := f.Standin(f.kind, multimodal...)

		texts := map[string]bool{}
		for data, stream := range map[string]bool{"AAAA": false, "BBBB": true} {
			content := []harness.JSON{
				{"type": "text", "text": "What is this?"},
				{"type": "image_url", "image_url": harness.JSON{"url": "data:image/png;base64," + data}},
			}
			chat := f.wantSameChat(alone.URL, harness.JSON{"stream": stream, "messages": []harness.JSON{{"role": "user", "content": content}}})
			wantStages(t, chat, "prefill_forward", "decode_transfer", "decode_forward")
			texts[chat.Text] = true
		}
		if len(texts) != 2 || d.state().ImportedTokens == 0 {
			t.Errorf("two images got the answers %v, and the decode engine has %+v", texts, d.state())
		}
		f.awaitFree()
	})
}

func TestAnEmbeddingModelGivesItsOwnVectors(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		a := f.attach(f.Standin(f.kind, f.flagsFor([]string{"--runner=pooling"}, []string{"--is-embedding"})...))
		request := harness.JSON{"model": harness.ModelName, "input": []string{"The first leg.", "The anchor leg."}}
		var got, want struct {
			Data  []struct{ Embedding []float64 }
			Usage struct {
				PromptTokens float64 `json:"prompt_tokens"`
			}
		}
		harness.NewClient(t, a.engine.URL).Call(http.MethodPost, "/v1/embeddings", request, &want)
		f.router.Call(http.MethodPost, "/v1/embeddings", request, &got)
		if len(want.Data) != 2 || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, and the engine alone gives %v", got, want)
		}
		f.awaitFree()
		if counted := f.router.Metrics().Sum("baton_prompt_tokens_total"); counted != want.Usage.PromptTokens {
			t.Errorf("the router has counted %v prompt tokens, and the engine %v", counted, want.Usage.PromptTokens)
		}
	})
}
