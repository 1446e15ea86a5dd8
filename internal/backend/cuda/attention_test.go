//go:build cudatest

package cuda

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/cudatest"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// chunkCase is a chunk of new tokens after a cached prefix.
type chunkCase struct {
	element                 backend.DType
	heads, kvHeads, headDim int
	pageSize, window        int
	prefix, tokens          int
	sinks                   bool
	// released is the hash of what the kernels of release 3e08e8c make of it, or else the first that served it.
	released string
}

func chunkCases() []chunkCase {
	return []chunkCase{
		{backend.BF16, 8, 2, 128, 16, 0, 1001, 41, false, "dfb261ee68c96a4b"},
		{backend.F16, 7, 1, 128, 5, 600, 1270, 23, false, "90a78480a13170e9"},
		{backend.BF16, 1, 1, 128, 1, 0, 450, 140, false, "e6b5ce77ce571f27"},
		{backend.BF16, 6, 2, 64, 48, 0, 750, 50, false, "1083f609c61fee79"},
		{backend.F16, 130, 1, 64, 256, 530, 800, 9, false, "9a3a7c6196baab60"},
		{backend.BF16, 2, 1, 64, 4, 7, 200, 90, false, "86192e72bb05d04d"},
		{backend.BF16, 4, 2, 256, 32, 0, 760, 35, false, "27f322003783fcd4"},
		{backend.F16, 17, 1, 256, 3, 520, 770, 10, false, "5e90795e6ad7107e"},
		{backend.BF16, 12, 1, 96, 16, 0, 760, 20, true, "f465f23b8981b885"},
		{backend.BF16, 8, 1, 512, 16, 0, 765, 10, true, "a878cfce4f118f64"},
	}
}

func (c chunkCase) String() string {
	return fmt.Sprintf("%d heads on %d of size %d, window %d", c.heads, c.kvHeads, c.headDim, c.window)
}

// attending is an emulated GPU whose forward pass is Attend alone, on random queries and KV.
type attending struct {
	*Device
	chunkCase
	t     *testing.T
	dst   *buffer
	table []int32
}

// prepare leaves room for so many sequences, which sets the size of the scratch.
func (c chunkCase) prepare(t *testing.T, sequences int) *attending {
	return c.prepareWith(t, sequences, (*attending).fillPool)
}

func (c chunkCase) prepareWith(t *testing.T, sequences int, fill func(*attending, *rand.Rand) backend.KVPool) *attending {
	emulator := cudatest.New(t)
	d := must(New(Options{LibraryPath: emulator.LibraryPath(), CacheDir: emulator.CacheDir(), Weights: c.element}))
	a := &attending{Device: d, chunkCase: c, t: t}
	t.Cleanup(func() { a.require(d.Close()) })

	random := rand.New(rand.NewPCG(1, 2))
	layer := &backend.Attention{Heads: c.heads, Scale: float32(2 / math.Sqrt(float64(c.headDim))), Pool: fill(a, random)}
	if c.sinks {
		sinks := make([]float32, c.heads)
		for i := range sinks {
			sinks[i] = float32(4 + i)
		}
		layer.Sinks = must(d.LoadVector(sinks))
	}
	qkv := must(d.NewBuffer(backend.Hidden, c.tokens, (c.heads+2*c.kvHeads)*c.headDim)).(*buffer)
	a.dst = must(d.NewBuffer(backend.Hidden, c.tokens, c.heads*c.headDim)).(*buffer)
	logits := must(d.NewBuffer(backend.Scores, 1, 1))
	limits := backend.Limits{Tokens: c.tokens, Sequences: sequences, LogitRows: 1, Context: c.prefix + c.tokens, Vocab: 1}
	a.require(d.Prepare(limits, func(ops backend.Ops) {
		ops.Attend(a.dst, qkv, layer)
		ops.Emit(logits)
	}))
	a.require(d.call(func() error {
		queries := d.scratch().pinned(c.tokens * qkv.rowBytes())
		c.noise(random, queries)
		return d.stream.Upload(qkv.ptr, queries)
	}))
	return a
}

func (a *attending) require(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (c chunkCase) noise(random *rand.Rand, elements []byte) {
	narrow := toBF16
	if c.element == backend.F16 {
		narrow = toF16
	}
	for i := 0; i < len(elements); i += 2 {
		binary.LittleEndian.PutUint16(elements[i:], narrow(float32(random.IntN(4001)-2000)/1024))
	}
}

// fillPool scatters the pages, and leaves NaN at each position that the chunk cannot see.
func (a *attending) fillPool(random *rand.Rand) backend.KVPool {
	layout := a.scatter(random, backend.KV16)
	pages, rowBytes := make([]byte, len(a.table)*layout.PageBytes()), 2*a.headDim
	for offset := 0; offset < len(pages); offset += rowBytes {
		row := pages[offset:][:rowBytes]
		position := offset/layout.PageBytes()*a.pageSize + offset/rowBytes%a.pageSize
		if a.sees(position) {
			a.noise(random, row)
			continue
		}
		for i := range row {
			row[i] = 0xff
		}
	}
	return a.poolOf(layout, pages)
}

// scatter makes the page table.
func (a *attending) scatter(random *rand.Rand, kv backend.KVType) backend.KVLayout {
	for _, page := range random.Perm(ceilDiv(a.prefix+a.tokens, a.pageSize)) {
		a.table = append(a.table, int32(page))
	}
	return backend.KVLayout{Layers: 1, KVHeads: a.kvHeads, HeadDim: a.headDim, PageSize: a.pageSize, Window: a.window, Type: kv}
}

func (c chunkCase) sees(position int) bool {
	return position < c.prefix+c.tokens && (c.window == 0 || position > c.prefix-c.window)
}

func (a *attending) poolOf(layout backend.KVLayout, pages []byte) backend.KVPool {
	pool := must(a.NewKVPool(layout, len(a.table)))
	a.require(pool.Import(0, a.table, func(regions [][]byte) error {
		for _, region := range regions {
			pages = pages[copy(region, pages):]
		}
		return nil
	}))
	return pool
}

// attend runs the chunk as sequences of at most length tokens, and returns the hash of the result.
func (a *attending) attend(length int) string {
	batch := &backend.Batch{Tokens: make([]int32, a.tokens)}
	for done := 0; done < a.tokens; done += length {
		batch.Sequences = append(batch.Sequences, backend.Sequence{Start: a.prefix + done, Len: min(length, a.tokens-done), Pages: [][]int32{a.table}})
	}
	step := a.Launch(batch)
	step.Sample(nil)
	must(step.Wait())

	var result []byte
	a.require(a.call(func() error {
		result = a.scratch().pinned(a.tokens * a.dst.rowBytes())
		return errors.Join(a.stream.Download(result, a.dst.ptr), a.stream.Zero(a.dst.ptr, len(result)), a.stream.Wait())
	}))
	return fmt.Sprintf("%.8x", sha256.Sum256(result))
}

// steer makes the emulated card choose the kernels at one index of their lists.
func steer(t *testing.T, headDim, index int) (tiles, splits string) {
	forSplits := kernels.SplitShapes(headDim)
	tiles, splits = kernels.TileShapes(headDim)[index].Name, forSplits[index%len(forSplits)].Name
	if headDim > 256 && index > 0 {
		t.Setenv("STANDIN_SHARED_BYTES", fmt.Sprint(163<<10)) // an A100's
	}
	t.Setenv("STANDIN_TIMES", tiles+":1,"+splits+":1")
	return tiles, splits
}

// launches runs work, and returns how often each kernel was launched, by its name in the source.
func (a *attending) launches(work func()) map[string]int {
	counts := map[string]int{}
	for _, kernel := range must(a.Profile(func() error { work(); return nil })) {
		counts[regexp.MustCompile(`_b?f16_\w+$`).ReplaceAllString(kernel.Name, "")] = kernel.Launches
	}
	return counts
}

func TestEveryRouteOfAttentionHasTheReleasedBits(t *testing.T) {
	for _, c := range chunkCases() {
		for variant := range kernels.TileShapes(c.headDim) {
			t.Run(fmt.Sprint(c, ", variant ", variant), func(t *testing.T) {
				tiles, splits := steer(t, c.headDim, variant)
				check := func(a *attending, route string, length int) map[string]int {
					return a.launches(func() {
						if got := a.attend(length); got != c.released {
							t.Errorf("%s: got %s, want %s", route, got, c.released)
						}
					})
				}

				roomy := c.prepare(t, c.tokens)
				if got := check(roomy, "token by token", 1); !maps.Equal(got, map[string]int{splits: 1, "merge_splits": 1}) {
					t.Errorf("single tokens launched %v", got)
				}
				if got := check(roomy, "whole tiles", c.tokens); !maps.Equal(got, map[string]int{tiles: 1}) {
					t.Errorf("a full card launched %v", got)
				}
				if c.window > 0 && c.window < dealingSetup {
					return
				}
				// Two sequences, so that the tiles end elsewhere.
				roomy.plan.inputs.multiprocessors = math.MaxInt32
				if got := check(roomy, "dealt tiles", max(c.tokens-3, maxSplitTokens+1)); got["merge_tiles"] == 0 {
					t.Errorf("an idle card launched %v", got)
				}
				tight := c.prepare(t, 1)
				tight.plan.inputs.multiprocessors = math.MaxInt32
				if got := check(tight, "dealt tiles in little scratch", c.tokens); got["merge_tiles"] < 2 {
					t.Errorf("an idle card with little scratch launched %v", got)
				}
			})
		}
	}
}

func TestACardWithNoRoomForTheTrialTakesTheFirstKernel(t *testing.T) {
	const headDim = 256
	steer(t, headDim, 1)
	t.Setenv("STANDIN_MEMORY_MIB", "1")
	emulator := cudatest.New(t)
	d := must(New(Options{LibraryPath: emulator.LibraryPath(), CacheDir: emulator.CacheDir()}))
	var programs *attentionPrograms
	err := d.call(func() (err error) {
		programs, err = d.loadAttentionKernels(attentionKind{headDim: headDim})
		return err
	})
	if err := errors.Join(err, d.Close()); err != nil {
		t.Fatal(err)
	}
	if want := kernels.TileShapes(headDim)[0]; programs.tiles.AttentionShape != want {
		t.Errorf("got %s, want %s", programs.tiles.Name, want.Name)
	}
}

func TestAnAttentionKernelThatTheCardRefusesIsLeftOut(t *testing.T) {
	c := chunkCases()[0]
	shapes := kernels.TileShapes(c.headDim)
	steer(t, c.headDim, 1)
	t.Setenv("STANDIN_SHARED_BYTES", fmt.Sprint(shapes[1].SharedMemory()-1))
	a := c.prepare(t, 1)
	var hash string
	if got := a.launches(func() { hash = a.attend(c.tokens) }); got[shapes[0].Name] == 0 || hash != c.released {
		t.Errorf("%v gave %s, want %s from %s", got, hash, c.released, shapes[0].Name)
	}

	t.Setenv("STANDIN_SHARED_BYTES", "1024")
	err := a.call(func() error { _, err := a.loadAttentionKernels(attentionKind{headDim: 64}); return err })
	if err == nil || !strings.Contains(err.Error(), shapes[0].Name) {
		t.Errorf("without the first kernel: %v", err)
	}
}

func TestSmallAndLargeBatchesChooseTheirOwnDecodeKernels(t *testing.T) {
	// The second number of a grid counts the splits, of which each sequence of a trial has one.
	t.Setenv("STANDIN_TIMES", "attend_splits_2_bf16_64 grid=8x1x:1")
	for tokens, want := range map[int]string{smallBatchTokens: "attend_splits_2", smallBatchTokens + 1: "attend_splits_4"} {
		a := chunkCase{element: backend.BF16, heads: 2, kvHeads: 1, headDim: 64, pageSize: 4, prefix: 20, tokens: tokens}.prepare(t, tokens)
		if got := a.launches(func() { a.attend(1) }); got[want] != 1 {
			t.Errorf("%d streams launched %v, want %s", tokens, got, want)
		}
	}
}
