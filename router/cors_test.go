package router

import (
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
)

const (
	page        = "https://chat.example.com"
	allowOrigin = "Access-Control-Allow-Origin"
)

func (c *cluster) preflight(path, origin string) answer {
	return c.do(http.MethodOptions, c.url+path, nil, "Origin", origin, "Access-Control-Request-Method", "POST",
		"Access-Control-Request-Headers", "anthropic-version,authorization,x-api-key,x-stainless-os")
}

func TestAnAllowedPageReadsEveryAnswerOfAClientRoute(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) {
		cfg.AllowedOrigins, cfg.APIKey, cfg.AdminKey = []string{"https://Chat.example.com:443/", "http://localhost:*"}, "key", "admin"
	})
	c.add(discovery.Decode)
	for _, path := range []string{chatPath, "/v1/messages", "/generate", "/tokenize", "/v1/models/a/b"} {
		a := c.preflight(path, page)
		equal(t, []any{a.status, a.header.Get(allowOrigin), a.header.Get("Access-Control-Allow-Headers")},
			[]any{204, page, "anthropic-version,authorization,x-api-key,x-stainless-os"})
	}
	equal(t, c.preflight(chatPath, "http://localhost:5173").status, 204)

	from := []string{"Origin", page, "Authorization", "Bearer key"}
	for status, a := range map[int]answer{
		200: c.post(chatPath, chatting(obj{"max_tokens": 2, "stream": true}), from...),
		400: c.post(chatPath, chatting(nil), append(from, "X-Request-Id", strings.Repeat("x", 300))...),
		401: c.post(chatPath, chatting(nil), "Origin", page),
		404: c.post("/v1/audio/speech", obj{}, from...),
		405: c.get(chatPath, from...),
	} {
		equal(t, []any{a.status, a.header.Get(allowOrigin), a.header.Get("Vary")}, []any{status, page, "Origin"})
		if exposed := a.header.Get("Access-Control-Expose-Headers"); !strings.Contains(exposed, "X-Request-Id") || !strings.Contains(exposed, "Retry-After") {
			t.Errorf("%d exposes only %q", status, exposed)
		}
	}
	for _, path := range []string{"/admin/workers", "/flush_cache", "/metrics", "/"} {
		equal(t, c.preflight(path, page).header.Get(allowOrigin), "")
		equal(t, c.get(path, "Origin", page, "Authorization", "Bearer admin").header.Get(allowOrigin), "")
	}
}

func TestOtherPagesCannotChat(t *testing.T) {
	t.Parallel()
	for _, allowed := range [][]string{nil, {"https://*.example.com"}} {
		c := newCluster(t, func(cfg *Config) { cfg.AllowedOrigins = allowed })
		w := c.add(discovery.Decode)
		chat := chatting(obj{"max_tokens": 1})
		for _, origin := range []string{"https://notexample.com", "https://a.example.com.test", "http://a.example.com", "null"} {
			c.preflight(chatPath, origin).refused(403, origin, "--allowed-origins")
			for _, kind := range []string{"", "text/plain", "text/plain; a=application/json", "multipart/form-data", "application/x-www-form-urlencoded"} {
				c.post(chatPath, chat, "Origin", origin, "Content-Type", kind).refused(403, "--allowed-origins")
			}
			c.post("/generate", obj{"text": "a"}, "Origin", origin, "Authorization", "Basic YTpi").refused(403)
			equal(t, c.get("/v1/models", "Origin", origin).header.Get(allowOrigin), "")
		}
		equal(t, len(w.Attempts()), 0)

		c.post(chatPath, chat, "Origin", c.url, "Sec-Fetch-Site", "same-origin").json()
		behindProxy := c.post(chatPath, chat, "Origin", "https://other.test", "Content-Type", "application/json")
		equal(t, []any{behindProxy.status, behindProxy.header.Get(allowOrigin)}, []any{200, ""})
	}
}

func TestWhatIsNoOriginStopsTheStart(t *testing.T) {
	for _, origin := range []string{"example.com", "https://example.com/chat", "https://*example.com", "https://example.*", "https://*.a.com:*", "null", ""} {
		if _, err := (Config{AllowedOrigins: []string{origin}}).complete(); err == nil || !strings.Contains(err.Error(), "--allowed-origins") {
			t.Errorf("%q: got %v", origin, err)
		}
	}
}
