//go:build cudatest

package cuda_test

import (
	"bytes"
	"log/slog"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/cuda/cudatest"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
)

// planted is a mistake in a kernel, and the start-up check that must fail on it, with these words.
type planted struct {
	kernel string
	cudatest.Mistake
	check, symptom string
}

const (
	wrongValues = "off the reference"
	wrongTokens = "other tokens"
	// theProbe stands for the test of matrix products in Prepare.
	theProbe = "probe"
	// theChooser stands for the comparison of bits that a kernel must pass before it may serve.
	theChooser = "chooser"
	// thePackedTrial is the same for a dense packed product.
	thePackedTrial = "packed trial"
	// theRanks stands for the comparison of a group with one card, which no start-up makes.
	theRanks = "ranks"
)

// plantedEncoding is the one in whose packed kernels mistakes are planted.
func plantedEncoding() backend.Encoding {
	return backend.Encoding{DType: backend.Uint4, ScaleType: backend.F16, Rounding: backend.BF16, GroupCols: 32, Zeros: true}
}

func mistakes() []planted {
	in := func(source string, headDim int) func(right, wrong string) cudatest.Mistake {
		return func(right, wrong string) cudatest.Mistake {
			return cudatest.Mistake{Source: source, HeadDim: headDim, File: source + ".cu", Right: right, Wrong: wrong}
		}
	}
	common := func(m cudatest.Mistake) cudatest.Mistake { m.File = "common.cuh"; return m }
	sweep := func(m cudatest.Mistake) cudatest.Mistake { m.File = "sweep.cuh"; return m }
	rope := func(m cudatest.Mistake) cudatest.Mistake { m.File = "rope.cuh"; return m }
	fp8KV := func(file string, m cudatest.Mistake) cudatest.Mistake { m.File, m.FP8KV = file, true; return m }
	gate := func(m cudatest.Mistake) cudatest.Mistake { m.File = "gate.cuh"; return m }
	rows, sample, routing, experts := in(kernels.Rows, 0), in(kernels.Sample, 0), in(kernels.Route, 0), in(kernels.Experts, 0)
	attention, llama, wide := in(kernels.Attention, 64), in(kernels.Attention, 128), in(kernels.Attention, 256)
	packed := func(right, wrong string) cudatest.Mistake {
		m := in(kernels.Packed, 0)(right, wrong)
		m.Packing = kernels.PackedModule(plantedEncoding()).Packing
		return m
	}
	recurrence := func(file, right, wrong string) cudatest.Mistake {
		return cudatest.Mistake{Source: kernels.Recurrence, KeyDim: mixerLayout().KeyDim, File: file, Right: right, Wrong: wrong}
	}
	int4 := plantedEncoding().String()
	const delta, mamba = "gated delta rule, heads of 16×16", "Mamba-2, heads of 16×16"
	const norm, heads64, mixture = "embedding and RMSNorm", "attention, head size 64", "mixture of experts"
	const longPrefix, window = "attention after a long prefix", "sliding-window attention"
	const partial, variedExperts = "partial RoPE, sinks and borrowed pages", "biased, clamped and ungated experts"
	return []planted{
		{"embed", rows("x[i] *= args.scale", "x[i] *= 1.0f"), norm, wrongValues},
		{"embed", rows("previous[~token]", "previous[-token]"), "sampling", wrongTokens},
		{"add_norm", rows(" + args.epsilon)", ")"), norm, wrongValues},
		{"add_norm", common(rows("= x;\n  __syncthreads();", "= x;")), norm, "race on shared memory"},
		{"add_bias", rows("x[i] += bias[i]", "x[i] += bias[0]"), "matrix product", wrongValues},
		{"gate", gate(rows("1.5957691216057308f", "1.0f")), "GELU gate", wrongValues},
		{"map_elements", rows("one_gate ? b[0] : b[i]", "b[i]"), "element operations", wrongValues},
		{"select_rows", rows("(Offset)args.rows[blockIdx.x]", "(Offset)blockIdx.x"), "matrix product", wrongValues},
		{"gather_pages", rows("= page[i];", "= page[i / 2];"), "page transfer", wrongValues},
		{"scatter_pages", rows("i += THREADS) page[i]", "i += THREADS) page[i ^ 1]"), "page transfer", wrongValues},
		{"fill_probe", rows("16.0f * uniform", "0.0f * uniform"), theProbe, ""},
		{"compare_probe", rows("if (difference)", "if (!difference && difference)"), theProbe, ""},

		{"rope_store", rope(attention("b * cosine + a * sine", "b * cosine - a * sine")), heads64, wrongValues},
		{"rope_store", rope(attention("args.v_norm : args.k_norm", "args.v_norm : args.q_norm")), heads64, wrongValues},
		{"rope_store", attention("args.rope_rows[head.token]", "head.position"), partial, wrongValues},
		{"sum_squares", attention("sum = squares_of(x)", "sum = x[0] * x[0]"), "wide norms without RoPE", wrongValues},
		{"attend_tiles_small", attention("a.sinks[head]", "a.sinks[0]"), partial, wrongValues},
		{"attend_tiles_small", sweep(attention("BLOCK - 1 > q.position)", "BLOCK - 1 > q.position + BLOCK)")), heads64, wrongValues},
		{"attend_tiles_small", attention("if (!first) sums = stored;", ""), heads64, wrongValues},
		{"attend_tiles_small", sweep(attention("first_scale);\n    __syncthreads();", "first_scale);")), heads64, "race on shared memory"},
		{"attend_tiles_small", common(attention("load_matrices_transposed(b,", "load_matrices(b,")), heads64, wrongValues},
		{"attend_tiles_small", sweep(wide("cache.layer + first_column", "cache.layer")), "attention, head size 256", wrongValues},
		{"attend_tiles_large", llama("{ attend_tile<LargeTile>", "{ if (!args.round.first_split) attend_tile<LargeTile>"), longPrefix, wrongValues},
		{"merge_tiles", llama("if (round.first_split > 0) total.load(a, carry);", ""), longPrefix, wrongValues},
		{"attend_splits_4", sweep(attention("cache.window ? cache.window :", "cache.window ? cache.window - 1 :")), window, wrongValues},
		{"attend_splits_4", attention("q.kv_head * group + in_group", "q.kv_head + in_group"), heads64, wrongValues},
		{"attend_splits_2", attention("{ attend_splits<TwoWarps>(args); }", "{ SplitArgs wrong = args; wrong.attend.cache.window /= 2; attend_splits<TwoWarps>(wrong); }"), window, wrongValues},
		{"merge_splits", attention("1, count_splits(a.cache, token, 1))", "1, 1)"), heads64, wrongValues},
		{"rope_store", fp8KV("rope.cuh", attention("other - x[i]", "other + x[i]")), "FP8 KV, head size 64", wrongValues},
		{"attend_splits_4", fp8KV("sweep.cuh", llama("[scale % 16]", "[scale % 8]")), "FP8 KV, head size 128", wrongValues},

		{"sample", sample("cut, top, row.top_k,", "cut, top, row.top_k + 8,"), "sampling", wrongTokens},
		{"sample", sample("key = lower;", "key = 0;"), "sampling", wrongTokens},
		{"sample", sample("x / a.repetition", "x * a.repetition"), "sampling", wrongTokens},
		{"sample", sample("if (middle % 4 == 0) target -= before;", ""), "sampling", wrongTokens},
		{"sample", sample("= adjustments[i].original", "+= 0.0f"), "sampling", wrongValues},

		{"route", routing("route_token(args, blockIdx.x)", "route_token(args, blockIdx.x / 2)"), mixture, wrongValues},
		{"route_and_group", routing("if (!args.renormalize)", "if (false)"), mixture, wrongValues},
		{"route_and_group", routing("rows += counts[expert];", "rows = counts[expert];"), mixture, wrongValues},
		{"route_and_group", routing("args.choice_bias[expert] : 0.0f", "0.0f : 0.0f"), variedExperts, wrongValues},
		{"group_by_expert", routing("first + done, min", "first + done % 128, min"), mixture, wrongValues},
		{"expert_product_16x32", experts("pair += gridDim.x", "pair += 2 * gridDim.x"), mixture, wrongValues},
		{"expert_product_32x64", experts("multiply_pair<Medium>(args, blockIdx.x)", "multiply_pair<Medium>(args, blockIdx.x | 1)"), mixture, wrongValues},
		{"expert_product_128x128", experts("tile.rows > T::ROWS / 2", "tile.rows > T::ROWS"), mixture, wrongValues},
		{"expert_product_128x128", experts("2>();\n        __syncthreads();", "1>();\n        __syncthreads();"), mixture, "race on shared memory"},
		{"expert_product_128x128", experts("band.width), args.out - 1)", "band.width), 1 << 20)"), mixture, "outside device memory"},
		{"expert_product_128x256", experts("multiply_pair<Wide>(args, blockIdx.x)", "multiply_pair<Wide>(args, blockIdx.x | 1)"), theChooser, ""},
		{"combine_experts", routing("r.weights[assignment], sum", "r.weights[first], sum"), mixture, wrongValues},

		{"prepare_blocks", recurrence("blocks.cuh", "site.snapshot >= 0 && t > -args.conv_width", "site.snapshot >= 0 && t > -2"), delta, wrongValues},
		{"scan_delta", recurrence("scan.cuh", "fmaf(-c.key_decay[t], recalled.at[n][odd], pair.x)", "pair.x"), delta, wrongValues},
		{"scan_mamba", recurrence("scan.cuh", "decay = c.block_decay", "decay = 1.0f"), mamba, wrongValues},
		{"finish_rows", recurrence("recurrence.cu", "if (!args.delta) x[j] *=", "if (false) x[j] *="), mamba, wrongValues},

		{"unpack", packed("unit * UNIT_STEPS + step); });", "unit * UNIT_STEPS); });"), int4, wrongValues},
		{"packed_product_16x32", packed("pair += gridDim.x", "pair += 2 * gridDim.x"), int4, wrongValues},
		{"packed_product_32x64", packed("<Medium>(args, blockIdx.x)", "<Medium>(args, blockIdx.x | 1)"), int4, wrongValues},
		{"packed_product_128x128", packed("multiply_pair<Large>(args, blockIdx.x)", "if (blockIdx.x) multiply_pair<Large>(args, blockIdx.x)"), int4, wrongValues},
		{"packed_product_8x64", packed("<Single>(args, blockIdx.x)", "<Single>(args, blockIdx.x | 1)"), thePackedTrial, ""},
		{"packed_product_64x64", packed("<Tall>(args, blockIdx.x)", "<Tall>(args, blockIdx.x | 1)"), thePackedTrial, ""},
	}
}

func runCheck(t *testing.T, name string) (kernelcheck.Result, error) {
	return runCheckWith(options(t), name)
}

func runCheckWith(opts cuda.Options, name string) (kernelcheck.Result, error) {
	checks := slices.Concat(kernelcheck.All(), kernelcheck.FP8KV(), kernelcheck.For(everyVariant(), backend.KV16),
		kernelcheck.Recurrent(mixerLayout()), []kernelcheck.Check{kernelcheck.Packed(plantedEncoding())})
	check := checks[slices.IndexFunc(checks, func(c kernelcheck.Check) bool { return c.Name == name })]
	return check.Run(
		func() (backend.Device, error) { return cuda.New(opts) },
		portableCPU,
	)
}

func TestAPlantedMistakeFailsTheStartUpCheck(t *testing.T) {
	emulator, all := cudatest.New(t), append(mistakes(), gatherMistakes()...)
	libraries := make([]string, len(all))
	var builds errgroup.Group
	builds.SetLimit(runtime.NumCPU())
	for i, m := range all {
		dir := t.TempDir()
		builds.Go(func() (err error) {
			libraries[i], err = emulator.Plant(dir, m.Mistake)
			return err
		})
	}
	if err := builds.Wait(); err != nil {
		t.Fatal(err)
	}
	for i, m := range all {
		t.Run(m.kernel, func(t *testing.T) {
			t.Setenv("STANDIN_KERNELS", libraries[i])
			if m.Source == kernels.Attention {
				t.Setenv("STANDIN_TIMES", m.kernel+":1") // so that the card chooses it
			}
			if m.check == theProbe {
				// TestVaryingProductsAreAWarning has the warning that this mistake must lose.
				if info := varyingProductsInfo(t); info.Warning != "" {
					t.Errorf("%q in place of %q changed nothing", m.Wrong, m.Right)
				}
			} else if m.check == theRanks {
				requireRanksDiffer(t)
			} else if m.check == theChooser {
				requireDropped(t, m.kernel)
			} else if m.check == thePackedTrial {
				requireDroppedProduct(t, m.kernel)
			} else if _, err := runCheck(t, m.check); err == nil || !strings.Contains(err.Error(), m.symptom) {
				t.Errorf("with %q in place of %q, got %v; want %q", m.Wrong, m.Right, err, m.symptom)
			}
		})
	}
}

// requireDropped makes an expert product the fastest, and requires that it loses for its bits.
func requireDropped(t *testing.T, kernel string) {
	t.Setenv("STANDIN_TIMES", kernel+":1")
	limits := smallLimits()
	limits.Tokens = 72
	choices := serve(t, checkpoint(t, "qwen3-moe"), limits).Choices()
	dropped := cuda.Trial{Name: strings.TrimPrefix(kernel, "expert_product_"), Dropped: "other bits"}
	if !slices.ContainsFunc(choices, func(c cuda.Choice) bool { return slices.Contains(c.Trials, dropped) }) {
		t.Errorf("got %v, want %v among them", choices, dropped)
	}
}

// requireDroppedProduct requires that one dense packed product loses for its bits, and that the results stay right.
func requireDroppedProduct(t *testing.T, kernel string) {
	t.Setenv("STANDIN_TIMES", kernel+":1") // the fastest, on a card that has no choices from the other mistakes
	cudatest.OfferOnly(t, cudatest.LikeTensorCores)
	var log bytes.Buffer
	opts := options(t)
	opts.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	if _, err := runCheckWith(opts, plantedEncoding().String()); err != nil {
		t.Error(err)
	}
	dropped := slices.Compact(regexp.MustCompile(`\w+: other bits`).FindAllString(log.String(), -1))
	if want := strings.TrimPrefix(kernel, "packed_product_") + ": other bits"; !slices.Equal(dropped, []string{want}) {
		t.Errorf("got %q, want %q", dropped, want)
	}
}

func TestEveryKernelHasAPlantedMistake(t *testing.T) {
	found := 0
	for _, text := range kernels.Files() {
		for _, match := range regexp.MustCompile(`\nKERNEL\((\w+)`).FindAllStringSubmatch(text, -1) {
			if found++; !slices.ContainsFunc(append(mistakes(), gatherMistakes()...), func(m planted) bool { return m.kernel == match[1] }) {
				t.Errorf("no mistake is planted in %s", match[1])
			}
		}
	}
	if found == 0 {
		t.Error("no kernel was found")
	}
}

func TestAttentionThatVariesIsNoticed(t *testing.T) {
	library, err := cudatest.New(t).Plant(t.TempDir(), cudatest.Mistake{
		Source: kernels.Attention, HeadDim: 64, File: "attention.cu", Right: "stats.x, stats.y)", Wrong: "stats.x, 1.001f * stats.y)",
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("STANDIN_KERNELS", library)
	if result, err := runCheck(t, "attention, head size 64"); err != nil || !result.Varies {
		t.Errorf("got %+v, %v", result, err)
	}
}
