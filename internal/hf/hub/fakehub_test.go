package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// fakeHub serves one model as the hub does: small files itself, and weights by a redirect
// to a second server.
type fakeHub struct {
	*httptest.Server
	storage *httptest.Server

	mu      sync.Mutex
	commit  string
	files   map[string]string
	token   string   // required, if set
	fetches []string // the range of each request for weights
	leaked  bool     // the storage saw a token
	// intercept may answer the nth request for weights itself.
	intercept func(n int, w http.ResponseWriter, r *http.Request) bool
}

func newFakeHub(t *testing.T) (*fakeHub, Config) {
	h := &fakeHub{commit: strings.Repeat("a", 40), files: map[string]string{
		"config.json": "{}", "tokenizer.json": "tokens", "chat_template.jinja": "template",
		"model.safetensors": strings.Repeat("0123456789", 1000), "pytorch_model.bin": "unwanted",
	}}
	h.storage, h.Server = httptest.NewServer(http.HandlerFunc(h.serveStorage)), httptest.NewServer(http.HandlerFunc(h.serveHub))
	t.Cleanup(h.storage.Close)
	t.Cleanup(h.Close)
	return h, Config{Endpoint: h.URL + "/", CacheDir: t.TempDir()}
}

func (h *fakeHub) serveHub(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	revision, isListing := strings.CutPrefix(r.URL.Path, "/api/models/org/model/revision/")
	name := strings.TrimPrefix(r.URL.Path, "/org/model/resolve/"+h.commit+"/")
	content, isFile := h.files[name]
	switch {
	case h.token != "" && r.Header.Get("Authorization") != "Bearer "+h.token:
		w.Header().Set("X-Error-Code", "GatedRepo")
		w.WriteHeader(http.StatusUnauthorized)
	case isListing && revision == "absent":
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
	case isListing:
		var siblings []any
		for name := range h.files {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": h.commit, "siblings": siblings})
	case isFile && strings.HasSuffix(name, ".safetensors"):
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content))))
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, h.storage.URL+"/"+name, http.StatusFound)
	case isFile:
		w.Header().Set("Etag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	default:
		http.NotFound(w, r)
	}
}

func (h *fakeHub) serveStorage(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	h.fetches = append(h.fetches, r.Header.Get("Range"))
	h.leaked = h.leaked || r.Header.Get("Authorization") != ""
	n, content, intercept := len(h.fetches), h.files[r.URL.Path[1:]], h.intercept
	h.mu.Unlock()
	if intercept == nil || !intercept(n, w, r) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

// locked runs f while no request is being served.
func (h *fakeHub) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

// sendStart sends the first 4,000 bytes of the weights, and promises the rest.
func sendStart(w http.ResponseWriter) {
	w.Header().Set("Content-Length", "10000")
	fmt.Fprint(w, strings.Repeat("0123456789", 400))
	w.(http.Flusher).Flush()
}
