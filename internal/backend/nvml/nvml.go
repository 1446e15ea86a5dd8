//go:build cgo && linux

package nvml

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// slowdowns are the reasons for low clocks that call for an operator. The power cap is none: a busy card runs at it.
const slowdowns = nvml.ClocksThrottleReasonHwSlowdown | nvml.ClocksThrottleReasonSwThermalSlowdown |
	nvml.ClocksThrottleReasonHwThermalSlowdown | nvml.ClocksThrottleReasonHwPowerBrakeSlowdown

// harmless reports the Xids that leave the card sound: a fault of one program, which may be another
// on the same card and which that program hears of itself, or memory errors that were corrected.
func harmless(xid uint64) bool {
	switch xid {
	case 13, 31, 43, 45, 68, 109, 63, 92:
		return true
	}
	return false
}

// start initializes NVML. After a failure any other call, even for the error's text, may kill the process.
func start(library nvml.Interface) error {
	switch status := library.Init(); status {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return errors.New("NVML (libnvidia-ml.so.1) was not found")
	default:
		return fmt.Errorf("NVML does not start (status %d): check nvidia-smi", int32(status))
	}
}

func failure(what string, status nvml.Return) error {
	if status == nvml.SUCCESS {
		return nil
	}
	return fmt.Errorf("NVML cannot %s: %w", what, status)
}

// DriverVersion is the release of NVIDIA's driver, if NVML works.
func DriverVersion() (string, error) {
	library := nvml.New()
	if err := start(library); err != nil {
		return "", err
	}
	version, status := library.SystemGetDriverVersion()
	return version, errors.Join(failure("name the driver", status), failure("stop", library.Shutdown()))
}

// Watch opens the card with the given UUID.
func Watch(uuid string) (*Monitor, error) { return WatchWith(nvml.New(), uuid) }

// WatchWith is Watch through the given NVML.
func WatchWith(library nvml.Interface, uuid string) (*Monitor, error) {
	if err := start(library); err != nil {
		return nil, err
	}
	c := &nvmlCard{library: library, uuid: uuid}
	var status nvml.Return
	if c.device, status = library.DeviceGetHandleByUUID(uuid); status != nvml.SUCCESS {
		return nil, errors.Join(failure("find "+uuid, status), c.close())
	}
	if err := c.subscribe(); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return &Monitor{card: c}, nil
}

type nvmlCard struct {
	library nvml.Interface
	uuid    string
	device  nvml.Device
	events  nvml.EventSet // nil if the card reports none
}

func (c *nvmlCard) subscribe() error {
	supported, status := c.device.GetSupportedEventTypes()
	wanted := supported & (nvml.EventTypeXidCriticalError | nvml.EventTypeDoubleBitEccError)
	if status != nvml.SUCCESS || wanted == 0 {
		return nil //nolint:nilerr // as under WSL; the gauges still work
	}
	events, status := c.library.EventSetCreate()
	if status != nvml.SUCCESS {
		return failure("watch for faults", status)
	}
	c.events = events
	return failure("watch for faults", c.device.RegisterEvents(wanted, events))
}

func (c *nvmlCard) lost() error { return fmt.Errorf("%s has fallen off the bus", c.uuid) }

func (c *nvmlCard) read() (*batonv1.GpuTelemetry, error) {
	reading := &batonv1.GpuTelemetry{Uuid: c.uuid}
	memory, status := c.device.GetMemoryInfo()
	switch status {
	case nvml.ERROR_GPU_IS_LOST:
		return nil, c.lost()
	case nvml.SUCCESS:
		reading.MemoryUsedBytes, reading.MemoryTotalBytes = memory.Used, memory.Total
	}
	if rates, status := c.device.GetUtilizationRates(); status == nvml.SUCCESS {
		reading.Utilization = float32(rates.Gpu) / 100
	}
	if milliwatts, status := c.device.GetPowerUsage(); status == nvml.SUCCESS {
		reading.PowerWatts = float32(milliwatts) / 1000
	}
	if celsius, status := c.device.GetTemperature(nvml.TEMPERATURE_GPU); status == nvml.SUCCESS {
		reading.TemperatureCelsius = float32(celsius)
	}
	// The newer name of this call is missing from release 525, and a missing symbol kills the process.
	if reasons, status := c.device.GetCurrentClocksThrottleReasons(); status == nvml.SUCCESS {
		reading.Throttled = reasons&slowdowns != 0
	}
	return reading, nil
}

func (c *nvmlCard) awaitFault(ctx context.Context, timeout time.Duration) error {
	if c.events != nil {
		switch event, status := c.events.Wait(uint32(timeout.Milliseconds())); status {
		case nvml.SUCCESS:
			return c.judge(event)
		case nvml.ERROR_TIMEOUT:
			return nil
		case nvml.ERROR_GPU_IS_LOST:
			return c.lost()
		}
	}
	select {
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	return nil
}

func (c *nvmlCard) judge(event nvml.EventData) error {
	switch {
	case event.EventType == nvml.EventTypeDoubleBitEccError:
		return fmt.Errorf("%s has an uncorrectable ECC error", c.uuid)
	case event.EventType == nvml.EventTypeXidCriticalError && !harmless(event.EventData):
		return fmt.Errorf("%s reported the fatal error Xid %d", c.uuid, event.EventData)
	}
	return nil
}

func (c *nvmlCard) close() (err error) {
	if c.events != nil {
		err = failure("stop watching", c.events.Free())
	}
	return errors.Join(err, failure("stop", c.library.Shutdown()))
}
