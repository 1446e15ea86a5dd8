package driver

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func serve(t *testing.T, key string, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(server.URL, key)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestURLsAreReadAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"127.0.0.1:8000":               "http://127.0.0.1:8000",
		" http://engine:8000/ \n":      "http://engine:8000",
		"HTTP://engine:8000/v1":        "http://engine:8000",
		"https://engine/llama/v1/":     "https://engine/llama",
		"http://[::1]:30000":           "http://[::1]:30000",
		"":                             "",
		"grpc://engine:8000":           "",
		"http://engine:port":           "",
		"http://engine:8000?key=hush":  "",
		"http://user:hush@engine:8000": "",
	} {
		got, err := ParseURL(typed)
		if want == "" {
			if _, ok := errors.AsType[*SetupError](err); !ok || strings.Contains(err.Error(), "hush") {
				t.Errorf("%q: got %v and %v, want a sentence without the secret", typed, got, err)
			}
		} else if err != nil || got.String() != want {
			t.Errorf("%q: got %v and %v, want %s", typed, got, err, want)
		}
	}
}

func TestRecognizeTellsMistakesApart(t *testing.T) {
	for _, c := range []struct {
		name, key, body string
		status          int
		is              error
		says            string
	}{
		{name: "no key", status: 401, says: "needs a key"},
		{name: "wrong key", key: "hush", status: 401, says: "refuses the key"},
		{name: "no such route", status: 404, is: ErrOtherKind},
		{name: "a web page", status: 200, body: "<html>", is: ErrOtherKind},
		{name: "a redirect", status: 302, is: ErrOtherKind},
		{name: "starting", status: 503, is: ErrUnreachable},
	} {
		calls := 0
		client := serve(t, c.key, func(w http.ResponseWriter, _ *http.Request) {
			calls++
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})
		err := client.Recognize(t.Context(), Request{Path: "/version"}, &struct{}{})
		_, isSetup := errors.AsType[*SetupError](err)
		if c.is != nil && !errors.Is(err, c.is) || c.says != "" && (!isSetup || !strings.Contains(err.Error(), c.says)) {
			t.Errorf("%s: got %v", c.name, err)
		}
		if calls != 1 || err != nil && strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: %d calls, and the error %v", c.name, calls, err)
		}
	}
}

func TestAnErrorHasTheEnginesWords(t *testing.T) {
	for body, want := range map[string]string{
		`{"error": {"message": "too long", "code": 400}}`: "too long",
		`{"object": "error", "message": "too long"}`:      "too long",
		`{"detail": "too long"}`:                          `"too long"`,
		"too long\n":                                      "too long",
		"":                                                "Bad Request",
	} {
		client := serve(t, "", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, body)
		})
		failure, ok := errors.AsType[*StatusError](client.Call(t.Context(), Request{Path: "/"}, nil))
		if !ok || failure.Message != want || string(failure.Body) != body {
			t.Errorf("%q: got %+v, want the message %q", body, failure, want)
		}
	}
}
