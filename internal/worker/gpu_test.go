//go:build cgo && linux

package worker

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/backend/nvml/nvmltest"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/discovery/embedded"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// onCard makes a CPU device claim to be the mock's GPU.
type onCard struct{ backend.Device }

func (d onCard) Info() backend.Info {
	info := d.Device.Info()
	info.GPU = nvmltest.UUID
	return info
}

type idleRole struct {
	batonv1.UnimplementedWorkerServiceServer
}

func (idleRole) Run(ctx context.Context) error { <-ctx.Done(); return nil }

func TestAWorkerReportsItsGPUAndLeavesAfterAFatalXid(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	etcd, err := embedded.Start(embedded.Config{})
	check(err)
	t.Cleanup(etcd.Close)
	cfg := Config{Model: modeltest.Dir("llama"), Device: "cpu", Threads: 1, Discovery: discovery.Config{Endpoints: []string{etcd.Endpoint()}, Cluster: "test"}}
	worker, err := newWorker(cfg, stage.Decode)
	check(err)
	w := running{Worker: worker, t: t}
	check(w.Registry.MarkNew(t.Context()))
	defer w.Close()
	w.loaded, err = load(t.Context(), w.cfg)
	check(err)
	defer w.loaded.device.Close()
	w.loaded.device = onCard{w.loaded.device}
	card := nvmltest.NewCard()
	defer w.openMonitor(func(uuid string) (*nvml.Monitor, error) { return nvml.WatchWith(card.Library, uuid) })()
	check(w.start(time.Now()))

	served := make(chan error, 1)
	go func() { served <- w.serve(t.Context(), idleRole{}) }()
	registered := func() bool {
		self, _ := w.Current()
		_, ok := w.View.Lookup(self.ID)
		return ok
	}
	w.eventually("the worker joins", registered)
	w.eventually("the load report has the GPU", func() bool { return w.report().GetGpu().GetPowerWatts() == 412.5 })
	mux, page := http.NewServeMux(), httptest.NewRecorder()
	check(metrics.Mount(mux, w.Metrics, metrics.Options{}))
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for family, value := range map[string]string{"utilization_ratio": "0.75", "power_watts": "412.5", "temperature_celsius": "66", "throttled": "1"} {
		_, rest, _ := strings.Cut(page.Body.String(), "\nbaton_gpu_"+family+"{")
		if line, _, _ := strings.Cut(rest, "\n"); !strings.Contains(line, nvmltest.UUID) || !strings.HasSuffix(line, " "+value) {
			t.Errorf("baton_gpu_%s is %q, want %s", family, line, value)
		}
	}

	card.Events <- nvmltest.Xid(79)
	if err := <-served; err == nil || !strings.Contains(err.Error(), "Xid 79") {
		t.Errorf("the worker ended with %v", err)
	}
	if got := w.probe("/ready"); got == http.StatusOK {
		t.Error("the worker is still ready")
	}
	w.eventually("the worker leaves", func() bool { return !registered() })
}
