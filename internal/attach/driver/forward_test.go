package driver

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

// forward returns what the client would get of an engine's reply.
func forward(t *testing.T, reply string, hideUsage bool) (got string, usage tally, err error) {
	t.Helper()
	path := "/v1/chat/completions"
	if strings.Contains(reply, `"response`) {
		path = "/v1/responses"
	} else if strings.Contains(reply, `"type": "message_`) {
		path = "/v1/messages"
	}
	client := serve(t, "", func(w http.ResponseWriter, _ *http.Request) {
		if strings.Contains(reply, "data:") {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		}
		_, _ = io.WriteString(w, reply)
	})
	err = client.Forward(t.Context(), Forwarding{Request: Request{Path: path, Body: Fields{}}, HideUsage: hideUsage, Emit: func(event *batonv1.AttemptEvent) error {
		if piece := event.GetReply(); piece != nil && (piece.GetStatus() != 0) != (got == "") || len(piece.GetData()) > replyPiece {
			t.Errorf("after %d bytes, a piece has the status %d and %d bytes", len(got), piece.GetStatus(), len(piece.GetData()))
		}
		got += string(event.GetReply().GetData())
		u := event.GetUsage()
		usage = tally{u.GetPromptTokens(), u.GetCachedTokens(), u.GetCompletionTokens()}
		return nil
	}})
	return got, usage, err
}

func TestRepliesPassUnchangedAndAreMetered(t *testing.T) {
	const delta = `{"choices": [{"delta": {"content": "a"}}]}`
	for name, c := range map[string]struct {
		reply string
		want  tally
	}{
		"chat":       {`{"choices": [{}], "usage": {"prompt_tokens": 9, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}}}`, tally{9, 4, 3}},
		"embeddings": {`{"data": [{"embedding": [` + strings.Repeat("0.5,", replyPiece) + `1]}], "usage": {"prompt_tokens": 9}}`, tally{9, 0, 0}},
		"batch":      {`[{"meta_info": {"prompt_tokens": 4, "completion_tokens": 1}}, {"meta_info": {"prompt_tokens": 5, "completion_tokens": 2}}]`, tally{9, 0, 3}},
		"no usage":   {`{"tokens": [1, 2]}`, tally{}},
		"chat stream": {
			events(delta, delta, delta, `{"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}`, "[DONE]"), tally{9, 0, 2},
		},
		"stream without usage": {events(delta, delta, "[DONE]"), tally{0, 0, 2}},
		"generate stream": {
			events(`{"meta_info": {"prompt_tokens": 9, "completion_tokens": 1}}`, `{"meta_info": {"prompt_tokens": 9, "cached_tokens": 4, "completion_tokens": 3}}`, "[DONE]"), tally{9, 4, 3},
		},
		"responses stream": {
			"event: response.completed\n" + events(`{"type": "response.completed", "response": {"usage": {"input_tokens": 9, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 4}}}}`), tally{9, 4, 3},
		},
		"messages stream": {
			events(`{"message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 4}}}`, `{"delta": {}}`, `{"delta": {}, "usage": {"output_tokens": 3}}`, `{"type": "message_stop"}`), tally{9, 4, 3},
		},
		"error after the first event": {events(delta, `{"error": {"message": "lost"}}`), tally{0, 0, 1}},
	} {
		got, usage, err := forward(t, c.reply, false)
		if err != nil || got != c.reply || usage != c.want {
			t.Errorf("%s: got %.200q, %+v and %v; want %+v", name, got, usage, err, c.want)
		}
	}
}

func TestUsageThatOnlyBillingAskedForIsHidden(t *testing.T) {
	body, _ := ParseFields([]byte(`{"stream": true, "stream_options": {"other": 1}}`))
	if !body.AskForUsage() || body.AskForUsage() || string(body["stream_options"]) != `{"include_usage":true,"other":1}` {
		t.Errorf("the options became %s", body["stream_options"])
	}
	const delta = `{"choices": [{}]}`
	got, usage, err := forward(t, events(delta, `{"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}`, "[DONE]"), true)
	if err != nil || got != events(delta, "[DONE]") || usage != (tally{9, 0, 1}) {
		t.Errorf("got %q, %+v and %v", got, usage, err)
	}
}

func TestAStreamThatFailsAtOnceCanBeRetried(t *testing.T) {
	got, _, err := forward(t, ": ping\n\n"+events(`{"error": {"message": "bad", "code": 400}}`, "[DONE]"), false)
	if got != "" || StatusOf(err) != http.StatusBadRequest {
		t.Errorf("an error event gave %q and %v", got, err)
	}
	if got, _, err = forward(t, `data: {"choi`, false); got != "" || !errors.Is(err, ErrUnreachable) {
		t.Errorf("half an event gave %q and %v", got, err)
	}
}

func TestAStreamThatClosesWithoutItsEndIsAnError(t *testing.T) {
	const created, started = `{"type": "response.created"}`, `{"type": "message_start"}`
	for stream, whole := range map[string]bool{
		events(`{"choices": [{}]}`): false,
		events(`{"choices": [{"delta": {"content": "[DONE]"}, "finish_reason": "stop"}]}`) + ": ping\n\n": false,
		events(`{"meta_info": {}}`):                              false,
		events(created, `{"type": "response.output_text.done"}`): false,
		events(created, "[DONE]"):                                false,
		events(started, `{"type": "message_delta"}`):             false,
		events(`{"meta_info": {}}`, "[DONE]") + ": ping\n\n":     true,
		events(created, `{"type": "response.incomplete"}`):       true,
		events(created, `{"type": "response.failed"}`):           true,
		events(created, `{"type": "error", "message": "lost"}`):  true,
		events(started, `{"type": "message_stop"}`, "[DONE]"):    true,
	} {
		if got, _, err := forward(t, stream, false); got != stream || errors.Is(err, ErrUnreachable) == whole {
			t.Errorf("%q: got %q and %v", stream, got, err)
		}
	}
}
