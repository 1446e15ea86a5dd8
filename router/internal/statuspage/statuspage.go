// Package statuspage serves the router's status page, and the data that the page and
// `baton status` show. The page's files hold no data, so they need no key.
package statuspage

import (
	"embed"
	"encoding/json"
	"net/http"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/diagnosis"
)

//go:embed assets
var assets embed.FS

// policy lets the page load only its own files, and makes the browser refuse any string
// that a script would turn into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Page serves the page at "GET /{$}" and its files at "GET /status/{file}".
func Page() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		if file := r.PathValue("file"); file != "" {
			http.ServeFileFS(w, r, assets, "assets/"+file)
			return
		}
		http.ServeFileFS(w, r, assets, "assets/index.html")
	})
}

// shown is how many requests of each list the page draws.
const shown = 30

// Data serves a cluster's diagnosis.Report, with its latest requests.
func Data(cluster func() diagnosis.Cluster) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c := cluster()
		first := func(requests []adminapi.Request) []adminapi.Request {
			return append([]adminapi.Request{}, requests[:min(shown, len(requests))]...)
		}
		all := c.Requests
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(struct { // fails only when the client has gone
			diagnosis.Report
			Requests adminapi.Requests `json:"requests"`
		}{diagnosis.FromCluster(c), adminapi.Requests{
			Running: first(all.Running), Recent: first(all.Recent), Slowest: first(all.Slowest),
			Failed: first(all.Failed), Refused: first(all.Refused),
		}})
	})
}
