//go:build cudatest

package cuda

import (
	"math"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/backend/cuda"
)

// The emulator cannot run the full sizes. These tests check what only they depend on.

func near(got, want, tolerance float64) bool { return math.Abs(got/want-1) <= tolerance }

func TestWhatFitsOnEachCard(t *testing.T) {
	z := fullSizes()
	for _, c := range []struct {
		name                        string
		mebibytes                   float64
		dense, mixture, oss, hybrid int // how many of the loads, from the first
		transfer                    bool
		largeLayers                 int // at least
	}{
		{"H100 of 80 GB", 81559, 6, 3, 3, 3, true, 80},
		{"A100 of 40 GB", 40960, 5, 0, 3, 0, true, 32},
		{"L4 of 24 GB", 23034, 2, 0, 2, 0, false, 16},
	} {
		// The driver keeps some of the card's memory for itself.
		free := int64(memoryFraction * (c.mebibytes - 600) * (1 << 20))
		counts := map[shape]int{z.dense: c.dense, z.mixture: c.mixture, z.oss: c.oss, z.hybrid: c.hybrid}
		for m, loads := range map[shape][]load{z.dense: z.denseLoads(), z.mixture: z.mixtureLoads(), z.oss: z.ossLoads(), z.hybrid: z.hybridLoads()} {
			got, want := z.fitting(t, m, loads, free), loads[:counts[m]]
			if !slices.Equal(got, want) {
				t.Errorf("%s fits %s with %v, want %v", c.name, m.Name, got, want)
			} else if len(got) > 0 {
				check(t, z.deploy(t, m, got...).fit(free))
			}
			check(t, z.bitsDeployment(t, m).fit(free))
		}
		for _, m := range z.packedShapes() {
			check(t, z.bitsDeployment(t, m).fit(free))
		}
		small, loads := z.forLarge()
		if got := mostLayers(z.large, func(m shape) error { return small.deploy(t, m, loads...).fit(free) }); got < c.largeLayers {
			t.Errorf("%s fits %d layers of %s, want at least %d", c.name, got, z.large.Name, c.largeLayers)
		}
		for _, d := range small.rankDeployments(t, []int{0, 0}, loads) {
			check(t, d.fit(free-2<<30)) // the second rank keeps scratch of its own
		}
		if d, _ := z.transferSetting(t); (d.fit(free/2) == nil) != c.transfer {
			t.Errorf("%s, with two workers: %v", c.name, d.fit(free/2))
		}
	}
}

// narrow is next to nothing, so that the CPU backend can run the real numbers of tokens and streams.
var narrow = shape{Name: "narrow", Vocab: 1000, Layers: 1, Hidden: 16, Inner: 16, Heads: 1, KVHeads: 1, HeadDim: 16}

func openCPU(t *testing.T) backend.Device {
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { check(t, device.Close()) })
	return device
}

// crowdedDevice computes wrongly in a step of exactly so many sequences.
type crowdedDevice struct {
	backend.Device
	sequences int
}

func (d crowdedDevice) Launch(batch *backend.Batch) backend.Step {
	if len(batch.Sequences) == d.sequences {
		clear(batch.Tokens)
	}
	return d.Device.Launch(batch)
}

func TestAMistakeAmong128StreamsAloneIsFound(t *testing.T) {
	z := fullSizes()
	r := newRig(t, crowdedDevice{openCPU(t), 128}, z.bitsDeployment(t, narrow))
	if got := r.compareBatchings(z, r.scoreAlone(z)); !slices.Equal(got, []string{"among other streams"}) {
		t.Errorf("got %q", got)
	}
}

func TestTheFullCountsAreWithinEveryLimit(t *testing.T) {
	z := fullSizes()
	oss, hybrid := narrow.withLayers(2), narrow.withLayers(2)
	oss.Name, oss.Window, oss.Experts, oss.TopK = "narrow gpt-oss", z.oss.Window, 1, 1
	hybrid.Name, hybrid.Delta = "narrow hybrid", delta{KeyHeads: 1, ValueHeads: 1, Dim: 16}
	for m, loads := range map[shape][]load{narrow: z.denseLoads(), oss: z.ossLoads(), hybrid: z.hybridLoads()} {
		t.Run(m.Name, func(t *testing.T) {
			d := z.deploy(t, m, loads...)
			r, s := newRig(t, openCPU(t), d), startServer(t, z, d, "--prefill=0", "--device=cpu", "--threads=1")
			defer s.Stop()
			for _, l := range loads {
				run := r.prepare(l)
				if run(); m.recurs() {
					run() // which takes the state back
				}
				l.rounds = 1
				if took := s.measure(l); took <= 0 {
					t.Errorf("%s took %v", l, took)
				}
			}
		})
	}
}

func TestTheLoadingStageWritesWhatTheManualSays(t *testing.T) {
	if bytes := openRandom(t, fullSizes().diskShape().folder(t, 1)).WeightBytes; !near(float64(bytes), 2.3e9, 0.02) {
		t.Errorf("it writes %d bytes", bytes)
	}
}

func TestTheShapesHaveTheSizesOfTheirModels(t *testing.T) {
	z := fullSizes()
	for m, want := range map[shape]float64{z.dense: 8.03e9, z.large: 70.55e9, z.mixture: 30.53e9, z.oss: 20.91e9, z.hybrid: 26.90e9} {
		loaded := float64(openRandom(t, m.folder(t, 1)).Parameters)
		counted := m.layerWeights(float64(max(1, m.Experts))) + float64(2*m.Vocab*m.Hidden)
		if !near(loaded, want, 0.001) || !near(counted, want, 0.001) {
			t.Errorf("%s loads %.4g weights, and the roofline counts %.4g, want %.4g", m.Name, loaded, counted, want)
		}
	}
}

func TestTheRooflineCountsThePackedBytes(t *testing.T) {
	z := fullSizes()
	for _, m := range append(z.packedShapes(), z.oss) {
		counted := m.layerBytes(float64(max(1, m.Experts))) + float64(4*m.Vocab*m.Hidden)
		if loaded := float64(openRandom(t, m.folder(t, 1)).WeightBytes); !near(counted, loaded, 0.002) {
			t.Errorf("%s loads %.4g bytes, and the roofline counts %.4g", m.Name, loaded, counted)
		}
	}
}

func TestRanksTakeTheCardsThatDivideTheModel(t *testing.T) {
	sizes := openRandom(t, fullSizes().large.folder(t, 1)).TensorParallelSizes()
	for count, want := range map[int]string{1: "cuda:0,0", 2: "cuda:0,1", 7: "cuda:0,1,2,3", 16: "cuda:0,1,2,3,4,5,6,7"} {
		if got := deviceName(rankCards(count, sizes)); got != want {
			t.Errorf("%d cards give %s, want %s", count, got, want)
		}
	}
}

func TestRooflinesOfLlama(t *testing.T) {
	z, c := fullSizes(), cuda.Ceilings{BytesPerSecond: 3e12, FLOPS: 800e12}
	// A step reads 15.01 GB of weights. A token has 13.96 GFLOP of products, 131 kB of KV, and 524 kFLOP for each position that it sees.
	for l, want := range map[load]float64{
		{streams: 1, cached: 640, tokens: 1}:    (15.01e9 + 641*131e3) / 3e12,
		{streams: 128, cached: 2048, tokens: 1}: (15.01e9 + 128*2049*131e3) / 3e12,
		{streams: 1, cached: 32768, tokens: 32}: (15.01e9 + 32800*131e3) / 3e12,
		{streams: 1, tokens: 32768}:             32768 * (13.96e9 + 16384*524e3) / 800e12,
	} {
		if got := z.dense.roofline(l, c); !near(got, want, 0.002) {
			t.Errorf("%s takes at least %.5f s, want %.5f s", l, got, want)
		}
	}
}

func TestRooflinesCountWindowsAndState(t *testing.T) {
	z, l := fullSizes(), load{streams: 1, cached: 640, tokens: 1}
	for m, want := range map[shape]struct{ bytes, flops float64 }{
		// Twelve layers see 641 positions and twelve 128. A position has 2,048 bytes and 16,384 FLOP.
		z.oss: {12 * (641 + 128) * 2048, 12 * (641 + 128) * 16384},
		// Sixteen layers attend, and 48 have 48 heads with a state of 128 × 128.
		z.hybrid: {16*641*4096 + 4*48*48*128*128, 16*641*24576 + 6*48*48*128*128},
	} {
		if bytes, flops := m.mixerWork(l); bytes != want.bytes || flops != want.flops {
			t.Errorf("%s has %v bytes and %v FLOP, want %+v", m.Name, bytes, flops, want)
		}
	}
}

func TestPyTorchGetsTheWorkThatTheRooflineCounts(t *testing.T) {
	z := fullSizes()
	for m, loads := range map[shape][]load{z.dense: z.denseLoads(), z.mixture: z.mixtureLoads()} {
		for _, l := range loads {
			b := z.baseline(m, l)
			a := b.Attention
			got := float64(2 * a.Count * a.Streams * a.Heads * a.HeadDim * a.Tokens * (2*a.Cached + a.Tokens + 1))
			for _, p := range b.Products {
				got += float64(2 * p.Count * p.Batch * p.Rows * p.Inputs * p.Outputs)
			}
			if _, want := m.work(l); !near(got, want, 1e-9) {
				t.Errorf("%s has %.6g FLOP, want %.6g", b.Name, got, want)
			}
		}
	}
}
