//go:build deploy

package deploy

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

const hubURL = "http://" + gateway + ":8080"

// hub stands in for Hugging Face. Whatever model is asked for, it serves a tiny one, which
// has other weights if the id has "retrained" in it.
type hub struct {
	requests, weightDownloads atomic.Int32
}

// startHub serves at hubURL, and asks for the token unless that is empty.
func startHub(t *testing.T, token string) *hub {
	h, dir := &hub{}, harness.Model(t, nil)
	retrained := harness.OtherWeights(t, dir, 1)
	entries, err := os.ReadDir(dir)
	check(t, err)
	var files []harness.JSON
	for _, entry := range entries {
		files = append(files, harness.JSON{"rfilename": entry.Name()})
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.requests.Add(1)
		name, dir := filepath.Base(r.URL.Path), dir
		if strings.Contains(r.URL.Path, "retrained") {
			dir = retrained
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		switch {
		case token != "" && r.Header.Get("Authorization") != "Bearer "+token:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/api/models/"):
			_ = json.NewEncoder(w).Encode(harness.JSON{"sha": strings.Repeat("c0", 20), "siblings": files})
		case err != nil:
			http.NotFound(w, r)
		default:
			if r.Method == http.MethodGet && name == "model.safetensors" {
				h.weightDownloads.Add(1)
			}
			w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
		}
	}))
	check(t, server.Listener.Close())
	server.Listener, err = net.Listen("tcp", strings.TrimPrefix(hubURL, "http://"))
	check(t, err)
	server.Start()
	t.Cleanup(server.Close)
	return h
}
