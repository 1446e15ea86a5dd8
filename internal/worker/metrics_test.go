package worker

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/metrics"
)

func TestTheLimitOnRunningRequestsCountsSlotsOfState(t *testing.T) {
	for _, c := range []struct {
		model string
		slots int
		want  string
	}{
		{"qwen3-next", 3, "3"},
		{"qwen3-next", 20, "8"},
		{"llama", 3, "8"},
	} {
		w := start(t, Config{Model: modeltest.Dir(c.model), MaxRunningRequests: 8, MaxMambaCacheSize: c.slots})
		mux, page := http.NewServeMux(), httptest.NewRecorder()
		if err := metrics.Mount(mux, w.Metrics, metrics.Options{}); err != nil {
			t.Fatal(err)
		}
		mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		for _, family := range []string{"baton_running_requests_limit", "baton_running_requests_slo_limit"} {
			_, rest, _ := strings.Cut(page.Body.String(), "\n"+family+"{")
			if line, _, _ := strings.Cut(rest, "\n"); !strings.HasSuffix(line, " "+c.want) {
				t.Errorf("%s with %d slots: %s is %q, want %s", c.model, c.slots, family, line, c.want)
			}
		}
	}
}
