//go:build integration

package agents

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/browser"
	"github.com/baton-serving/baton/e2e/harness"
)

// A site serves the chat page from an origin of its own.
func site(t *testing.T) string {
	page, err := os.ReadFile("testdata/chat.html")
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) }))
	t.Cleanup(server.Close)
	return server.URL
}

// call runs one of the page's functions, and returns what the page then shows.
func call(page *browser.Page, function string, r *harness.Router, args ...string) string {
	page.Eval(fmt.Sprintf(`show(%s(%q, "%s"))`, function, r.URL, strings.Join(args, `", "`)))
	page.Await(`$("output").textContent != ""`)
	return page.Eval(`$("output").textContent`).(string)
}

func TestAPageOfAnotherOriginChatsOnlyIfItIsAllowed(t *testing.T) {
	const blocked = "TypeError: Failed to fetch"
	friend, stranger := site(t), site(t)
	c := harness.New(t)
	c.Model = hermes.tideLoop().Write(t)
	c.Decode()
	allowed := "--allowed-origins=" + friend
	locked, open, byDefault := c.Router(withTeams(t, allowed)...), c.Router(allowed), c.Router()
	exhaustThrifty(t, locked, harness.ModelName)
	paths := []string{"/v1/chat/completions", "/v1/responses", "/v1/messages"}
	page := browser.Open(t, friend, 800, 600)
	want := func(what, got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("%s: the page shows %q, want %q", what, got, want)
		}
	}

	for _, path := range paths {
		want(path, call(page, "chat", locked, path, "client"), finalAnswer)
		want(path+" with a wrong key", call(page, "chat", locked, path, "wrong"), "401")
		want(path+" at a limit", call(page, "chat", locked, path, "thrifty"), "429, try again later")
		want(path+" by default", call(page, "chat", byDefault, path, "unused"), blocked)
	}
	want("the models", call(page, "get", open, "/v1/models"), "200")
	want("an admin route", call(page, "get", open, "/admin/workers"), blocked)

	page.Eval(fmt.Sprintf(`location = %q`, stranger))
	page.Await(fmt.Sprintf(`location.origin == %q && document.readyState == "complete"`, stranger))
	for _, path := range paths {
		want(path+" from a stranger", call(page, "chat", open, path, "unused"), blocked)
	}
	want("the models, from a stranger", call(page, "get", open, "/v1/models"), blocked)
	for _, r := range []*harness.Router{open, byDefault} {
		if served := settled(t, r).Recent; len(served) > 0 {
			t.Errorf("a page that was not allowed had work done: %+v", served)
		}
	}
}
