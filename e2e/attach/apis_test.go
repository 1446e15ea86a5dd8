package attach

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

var whoHasIt = []harness.JSON{{"role": "user", "content": "Who has the baton?"}}

// agentRequests has, by path, the requests that stand for wantSameChat's chat.
var agentRequests = map[string]harness.JSON{
	"/v1/responses": {"input": whoHasIt, "max_output_tokens": 20},
	"/v1/messages":  {"messages": whoHasIt, "max_tokens": 20},
}

func (f *fleet) postAgent(path string, fields harness.JSON) (io.ReadCloser, error) {
	request := harness.JSON{"model": harness.ModelName, "temperature": 0, "stream": true}
	maps.Copy(request, agentRequests[path])
	maps.Copy(request, fields)
	return f.router.Do(f.t.Context(), http.MethodPost, path, request)
}

// streamedText joins the text deltas of either API.
func streamedText(t *testing.T, stream io.ReadCloser) (text string) {
	t.Helper()
	defer stream.Close()
	for lines := bufio.NewScanner(stream); lines.Scan(); {
		data, isData := strings.CutPrefix(lines.Text(), "data: ")
		if !isData {
			continue
		}
		var event struct{ Delta any }
		must(t, json.Unmarshal([]byte(data), &event))
		if block, isObject := event.Delta.(harness.JSON); isObject {
			event.Delta = block["text"]
		}
		piece, _ := event.Delta.(string)
		text += piece
	}
	return text
}

func (f *fleet) lastRequest() adminapi.Request {
	var all adminapi.Requests
	harness.Await(f.t, "no request is running", func() bool {
		all = adminapi.Requests{}
		f.router.Call(http.MethodGet, "/admin/requests", nil, &all)
		return len(all.Running) == 0
	})
	return all.Recent[0]
}

func TestResponsesAndMessagesAreSplitAndOutliveAnEngine(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		p, d := f.split(discovery.Prefill), f.split(discovery.Decode)
		chat := f.wantSameChat(f.Standin(f.kind).URL, nil)
		var counted struct {
			Tokens int `json:"input_tokens"`
		}
		f.router.Call(http.MethodPost, "/v1/messages/count_tokens", harness.JSON{"model": harness.ModelName, "messages": whoHasIt}, &counted)
		if counted.Tokens != chat.Usage.PromptTokens {
			t.Errorf("%d tokens were counted, and the chat has %d", counted.Tokens, chat.Usage.PromptTokens)
		}

		for path := range agentRequests {
			must(t, d.engine.HoldAfter(5))
			stream, err := f.postAgent(path, nil) // returns with the first token
			must(t, err)
			doomed := awaitHeld(t, standin.Decode, d)
			d = f.split(discovery.Decode)
			doomed.engine.Kill()

			if got := streamedText(t, stream); got != chat.Text {
				t.Errorf("%s gives %q, and the engine's own chat %q", path, got, chat.Text)
			}
			record := f.lastRequest()
			if record.Route != path || record.Attempts < 2 || record.PrefillWorker != p.sidecar.ID || record.DecodeWorker != d.sidecar.ID {
				t.Errorf("the record of %s is %+v", path, record)
			}
		}
	})
}

// The stand-ins lack both routes, so only what they were sent is checked.
func TestOnlyWhatAnEngineCouldServeIsForwardedToIt(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		a := f.unsplit()
		wasSent := func(path, text string) bool {
			received, err := a.engine.Requests()
			must(t, err)
			return slices.ContainsFunc(received, func(r standin.Received) bool { return r.Path == path && strings.Contains(r.Body, text) })
		}
		for path, tool := range map[string]string{"/v1/responses": "code_interpreter", "/v1/messages": "web_search_20250305"} {
			_, err := f.postAgent(path, harness.JSON{"tools": []harness.JSON{{"type": tool, "name": "hosted"}}})
			if !wasSent(path, fmt.Sprintf("%q", tool)) {
				t.Errorf("%s with a hosted tool did not reach the engine: %v", path, err)
			}
		}

		// An engine would ignore the field, and the client would then send only its newest messages.
		_, err := f.postAgent("/v1/messages", harness.JSON{"thread": harness.JSON{"type": "create"}})
		refusal, ok := errors.AsType[*harness.StatusError](err)
		if !ok || !strings.Contains(refusal.Body, `"details":{"error_code":"thread_unsupported_request"}`) || wasSent("/v1/messages", "thread") {
			t.Errorf("a thread: %v", err)
		}
	})
}
