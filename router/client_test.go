package router

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type answer struct {
	t      testing.TB
	status int
	header http.Header
	body   []byte
}

// open sends a body, which is JSON text or a value to encode, with headers in pairs.
func (c *cluster) open(ctx context.Context, method, url string, body any, headers ...string) (*http.Response, error) {
	var reader io.Reader
	switch body := body.(type) {
	case nil:
	case string:
		reader = strings.NewReader(body)
	case io.Reader:
		reader = body
	default:
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		reader = bytes.NewReader(encoded)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, reader)
	if err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(headers, 2) {
		if req.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			req.Host = pair[1]
		}
	}
	return c.client.Do(req)
}

// do may be called from any goroutine. A failure to get an answer shows as status 0.
func (c *cluster) do(method, url string, body any, headers ...string) answer {
	response, err := c.open(context.Background(), method, url, body, headers...)
	if err != nil {
		return answer{t: c.t, body: []byte(err.Error())}
	}
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{t: c.t, body: []byte(err.Error())}
	}
	return answer{t: c.t, status: response.StatusCode, header: response.Header, body: read}
}

func (c *cluster) post(path string, body any, headers ...string) answer {
	return c.do(http.MethodPost, c.url+path, body, headers...)
}

func (c *cluster) get(path string, headers ...string) answer {
	return c.do(http.MethodGet, c.url+path, nil, headers...)
}

// begin posts in the background, and returns the function that waits for the answer.
func (c *cluster) begin(path string, body any) func() answer {
	done := make(chan answer, 1)
	go func() { done <- c.post(path, body) }()
	return func() answer { return <-done }
}

// json is the body of an answer that must have succeeded.
func (a answer) json() (document any) {
	a.t.Helper()
	if a.status != http.StatusOK {
		a.t.Fatalf("status %d: %s", a.status, a.body)
	}
	must(a.t, json.Unmarshal(a.body, &document))
	return document
}

// chunks are the events of a stream, which must hold nothing else and end with [DONE].
func (a answer) chunks() (chunks []any) {
	a.t.Helper()
	events, ended := strings.CutSuffix(string(a.body), "data: [DONE]\n\n")
	if a.status != http.StatusOK || !ended || !strings.HasPrefix(a.header.Get("Content-Type"), "text/event-stream") {
		a.t.Fatalf("not a whole stream: %d %s", a.status, a.body)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(events, "\n\n"), "\n\n") {
		data, ok := strings.CutPrefix(event, "data: ")
		var chunk any
		if !ok || json.Unmarshal([]byte(data), &chunk) != nil {
			a.t.Fatalf("bad event %q", event)
		}
		chunks = append(chunks, chunk)
	}
	return chunks
}

// refused checks an error's status, shape and message.
func (a answer) refused(status int, mentions ...string) {
	a.t.Helper()
	var body struct{ Error obj }
	if a.status != status || json.Unmarshal(a.body, &body) != nil {
		a.t.Fatalf("got %d %.300s, want status %d", a.status, a.body, status)
	}
	equal(a.t, slices.Sorted(maps.Keys(body.Error)), []string{"code", "message", "param", "type"})
	for _, mention := range mentions {
		if message := body.Error["message"].(string); !strings.Contains(message, mention) {
			a.t.Errorf("the message %q does not mention %q", message, mention)
		}
	}
}

// at follows a path such as "choices.0.text" into a document. What is missing is nil.
func at(document any, path string) any {
	for step := range strings.SplitSeq(path, ".") {
		switch node := document.(type) {
		case obj:
			document = node[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i >= len(node) {
				return nil
			}
			document = node[i]
		default:
			return nil
		}
	}
	return document
}

// joined concatenates the strings at a path of each chunk.
func joined(chunks []any, path string) (text string) {
	for _, chunk := range chunks {
		piece, _ := at(chunk, path).(string)
		text += piece
	}
	return text
}

// gathered concatenates the arrays at a path of each chunk.
func gathered(chunks []any, path string) (all []any) {
	for _, chunk := range chunks {
		piece, _ := at(chunk, path).([]any)
		all = append(all, piece...)
	}
	return all
}

func with(request obj, more obj) obj {
	request = maps.Clone(request)
	maps.Copy(request, more)
	return request
}

func chatting(more obj) obj {
	return with(obj{"messages": []obj{{"role": "user", "content": "Hello"}}}, more)
}

// equal compares two values as JSON, so that 3 equals 3.0 and []int32 equals []any.
func equal(t testing.TB, got, want any) {
	t.Helper()
	var normal [2]any
	for i, value := range []any{got, want} {
		encoded, err := json.Marshal(value)
		must(t, err)
		must(t, json.Unmarshal(encoded, &normal[i]))
	}
	if !reflect.DeepEqual(normal[0], normal[1]) {
		t.Errorf("got %#v\nwant %#v", normal[0], normal[1])
	}
}
