//go:build cgo && linux

package nvml_test

import (
	"context"
	"strings"
	"testing"
	"time"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/backend/nvml/nvmltest"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func watch(t *testing.T, card *nvmltest.Card) *nvml.Monitor {
	t.Helper()
	monitor, err := nvml.WatchWith(card.Library, nvmltest.UUID)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := monitor.Close(); err != nil || len(card.Library.ShutdownCalls()) != 1 {
			t.Errorf("NVML was not shut down: %v", err)
		}
	})
	return monitor
}

func firstReading(t *testing.T, card *nvmltest.Card) *batonv1.GpuTelemetry {
	t.Helper()
	monitor, result := watch(t, card), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	go func() { result <- monitor.Run(ctx) }()
	for monitor.Telemetry() == nil {
		time.Sleep(time.Millisecond)
	}
	stop()
	if err := <-result; err != nil {
		t.Error(err)
	}
	return monitor.Telemetry()
}

func TestGaugesAreInBaseUnits(t *testing.T) {
	want := &batonv1.GpuTelemetry{
		Uuid: nvmltest.UUID, Utilization: 0.75, MemoryUsedBytes: 30e9, MemoryTotalBytes: 80e9, PowerWatts: 412.5, TemperatureCelsius: 66, Throttled: true,
	}
	if got := firstReading(t, nvmltest.NewCard()); !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnIdleCardWithFewSensorsStillReports(t *testing.T) {
	card := nvmltest.NewCard()
	card.Device.GetPowerUsageFunc = func() (uint32, gonvml.Return) { return 999, gonvml.ERROR_NOT_SUPPORTED }
	card.Device.GetSupportedEventTypesFunc = func() (uint64, gonvml.Return) { return 0, gonvml.ERROR_NOT_SUPPORTED }
	card.Device.GetCurrentClocksThrottleReasonsFunc = func() (uint64, gonvml.Return) { return gonvml.ClocksThrottleReasonSwPowerCap, gonvml.SUCCESS }
	if got := firstReading(t, card); got.GetPowerWatts() != 0 || got.GetThrottled() || got.GetTemperatureCelsius() != 66 {
		t.Errorf("got %v", got)
	}
}

func TestOnlyAFaultOfTheCardEndsItsService(t *testing.T) {
	for want, fatal := range map[string]gonvml.EventData{
		"Xid 79":            nvmltest.Xid(79),
		"Xid 48":            nvmltest.Xid(48),
		"uncorrectable ECC": {EventType: gonvml.EventTypeDoubleBitEccError},
	} {
		card := nvmltest.NewCard()
		for _, event := range []gonvml.EventData{nvmltest.Xid(13), nvmltest.Xid(31), nvmltest.Xid(92), fatal} {
			card.Events <- event
		}
		if err := watch(t, card).Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALostCardEndsItsService(t *testing.T) {
	card := nvmltest.NewCard()
	card.Device.GetMemoryInfoFunc = func() (gonvml.Memory, gonvml.Return) { return gonvml.Memory{}, gonvml.ERROR_GPU_IS_LOST }
	if err := watch(t, card).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "off the bus") {
		t.Errorf("got %v", err)
	}
}

// The mock panics on any call but Init, as the real library would end the process.
func TestNothingIsCalledAfterAFailedStart(t *testing.T) {
	library := &mock.Interface{InitFunc: func() gonvml.Return { return gonvml.ERROR_DRIVER_NOT_LOADED }}
	if _, err := nvml.WatchWith(library, nvmltest.UUID); err == nil || !strings.Contains(err.Error(), "does not start") {
		t.Errorf("got %v", err)
	}
}
