//go:build cgo && linux

package gpu_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/gpu"
	"github.com/baton-serving/baton/internal/gpu/gputest"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func watch(t *testing.T, card *gputest.Card) *gpu.Monitor {
	t.Helper()
	monitor, err := gpu.WatchWith(card.Library, gputest.UUID)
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

func firstReading(t *testing.T, card *gputest.Card) *batonv1.GpuTelemetry {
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
		Uuid: gputest.UUID, Utilization: 0.75, MemoryUsedBytes: 30e9, MemoryTotalBytes: 80e9, PowerWatts: 412.5, TemperatureCelsius: 66, Throttled: true,
	}
	if got := firstReading(t, gputest.NewCard()); !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnIdleCardWithFewSensorsStillReports(t *testing.T) {
	card := gputest.NewCard()
	card.Device.GetPowerUsageFunc = func() (uint32, nvml.Return) { return 999, nvml.ERROR_NOT_SUPPORTED }
	card.Device.GetSupportedEventTypesFunc = func() (uint64, nvml.Return) { return 0, nvml.ERROR_NOT_SUPPORTED }
	card.Device.GetCurrentClocksThrottleReasonsFunc = func() (uint64, nvml.Return) { return nvml.ClocksThrottleReasonSwPowerCap, nvml.SUCCESS }
	if got := firstReading(t, card); got.GetPowerWatts() != 0 || got.GetThrottled() || got.GetTemperatureCelsius() != 66 {
		t.Errorf("got %v", got)
	}
}

func TestOnlyAFaultOfTheCardEndsItsService(t *testing.T) {
	for want, fatal := range map[string]nvml.EventData{
		"Xid 79":            gputest.Xid(79),
		"Xid 48":            gputest.Xid(48),
		"uncorrectable ECC": {EventType: nvml.EventTypeDoubleBitEccError},
	} {
		card := gputest.NewCard()
		for _, event := range []nvml.EventData{gputest.Xid(13), gputest.Xid(31), gputest.Xid(92), fatal} {
			card.Events <- event
		}
		if err := watch(t, card).Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALostCardEndsItsService(t *testing.T) {
	card := gputest.NewCard()
	card.Device.GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) { return nvml.Memory{}, nvml.ERROR_GPU_IS_LOST }
	if err := watch(t, card).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "off the bus") {
		t.Errorf("got %v", err)
	}
}

// The mock panics on any call but Init, as the real library would end the process.
func TestNothingIsCalledAfterAFailedStart(t *testing.T) {
	library := &mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }}
	if _, err := gpu.WatchWith(library, gputest.UUID); err == nil || !strings.Contains(err.Error(), "does not start") {
		t.Errorf("got %v", err)
	}
}
