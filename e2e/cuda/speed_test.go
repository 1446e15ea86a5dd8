//go:build cudatest || gpucheck

package cuda

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
)

func TestSpeedOfLlama(t *testing.T) {
	z := currentSizes()
	measureModel(t, z, z.dense, z.denseLoads())
}

func TestSpeedOfTheMixture(t *testing.T) {
	z := currentSizes()
	measureModel(t, z, z.mixture, z.mixtureLoads())
}

func TestSpeedOfGPTOSS(t *testing.T) {
	z := currentSizes()
	measureModel(t, z, z.oss, z.ossLoads())
}

func TestSpeedOfTheHybrid(t *testing.T) {
	z := currentSizes()
	measureModel(t, z, z.hybrid, z.hybridLoads())
}

// A card that cannot hold the model gets fewer of its layers, which run the same kernels on the same shapes.
func TestSpeedOfLlama70B(t *testing.T) {
	z, loads := currentSizes().forLarge()
	free := findCard(t).free
	layers := mostLayers(z.large, func(m shape) error { return z.deploy(t, m, loads...).fit(free) })
	if layers < z.large.Layers {
		result("the card holds only %d of the %d layers, so the figures are for that many", layers, z.large.Layers)
	}
	measureModel(t, z, z.large.withLayers(max(1, layers)), loads)
}

// measureModel runs each load straight on the device, for its kernels' times, and then through
// `baton up`, for the figure that has the target. The difference is what the host adds.
func measureModel(t *testing.T, z sizes, m shape, loads []load) {
	c := findCard(t)
	result("%s on %s", m.Name, c.name)
	if loads = z.fitting(t, m, loads, c.free); len(loads) == 0 {
		t.SkipNow()
	}
	d := z.deploy(t, m, loads...)
	t.Run("device", func(t *testing.T) {
		withDevice(t, backend.BF16, func(device *cuda.Device) { profileLoads(t, c, device, d, loads) })
	})
	t.Run("served", func(t *testing.T) { serveLoads(t, z, c, d, loads) })
}

func profileLoads(t *testing.T, c card, device *cuda.Device, d deployment, loads []load) {
	began := time.Now()
	r := newRig(t, device, d)
	c.figure("loading and preparing took %.1f s; the log has the %d choices of kernels", time.Since(began).Seconds(), len(device.Choices()))
	for _, choice := range device.Choices() {
		fmt.Println("choice:", choice)
	}
	if warning := device.Info().Warning; warning != "" {
		result("device_warning: %s", warning) // which fails the stage bits
	}

	for _, l := range loads {
		run := r.prepare(l)
		took := median(l.rounds, timed(run))
		kernels, err := device.Profile(func() error { run(); return nil })
		check(t, err)
		fmt.Printf("kernels of %s:\n", l)
		for _, k := range kernels {
			fmt.Printf("%12s %6d × %9.1f µs  %s\n", ms(k.Time), k.Launches, 1e6*k.Time.Seconds()/float64(k.Launches), k.Name)
		}
		sums := sumByKind(kernels)
		if sums.attention == 0 || sums.products == 0 || (sums.scans > 0) != d.recurs() {
			t.Errorf("%s: sumByKind does not know these kernels' names", l)
		}
		c.figure("%s, on the device: %s (%s)", l, ms(took), sums)
		if d.Format != (format{}) && l.decodes() {
			c.figure("%s: %s", l, countPacking(kernels))
		}

		if tokens := l.streams * l.tokens; d.Experts > 0 && tokens > 1 {
			s := readSpread(t, device, d.shape, tokens)
			result("%s: %s", l, s)
			if !s.even() {
				t.Errorf("%s: the tokens are not spread over the experts, so the figures flatter", l)
			}
		}
	}
}

// kernelSums are times by kind. The stage pytorch has a counterpart of the first two.
type kernelSums struct{ attention, products, scans, others time.Duration }

func sumByKind(kernels []cuda.KernelTime) (sums kernelSums) {
	for _, k := range kernels {
		switch {
		case strings.HasPrefix(k.Name, "attend"), strings.HasPrefix(k.Name, "merge"):
			sums.attention += k.Time
		case strings.Contains(k.Name, "product"), strings.HasPrefix(k.Name, "unpack"):
			sums.products += k.Time
		case strings.HasPrefix(k.Name, "prepare_blocks"), strings.HasPrefix(k.Name, "scan"), strings.HasPrefix(k.Name, "finish_rows"):
			sums.scans += k.Time
		default:
			sums.others += k.Time
		}
	}
	return sums
}

func (s kernelSums) String() string {
	text := fmt.Sprintf("attention %s, products %s, ", ms(s.attention), ms(s.products))
	if s.scans > 0 {
		text += fmt.Sprintf("scans %s, ", ms(s.scans))
	}
	return text + "other kernels " + ms(s.others)
}

func measureCeilings(t *testing.T, z sizes, c card) (ceilings cuda.Ceilings) {
	withDevice(t, backend.BF16, func(device *cuda.Device) {
		var err error
		ceilings, err = device.MeasureCeilings(z.square)
		check(t, err)
	})
	c.figure("the card copies %.4g GB/s and multiplies at %.4g TFLOP/s", ceilings.BytesPerSecond/1e9, ceilings.FLOPS/1e12)
	return ceilings
}

func serveLoads(t *testing.T, z sizes, c card, d deployment, loads []load) {
	ceilings := measureCeilings(t, z, c)
	s := startServer(t, z, d, "--prefill=0")
	defer s.Stop()
	for _, l := range loads {
		took := s.measure(l)
		share := d.roofline(l, ceilings) / took.Seconds()
		c.figure("%s, served: %s, %.0f tokens/s, %.0f%% of the roofline%s", l, ms(took), l.rate(took), 100*share, c.verdict(t, share, l.target))
	}
}
