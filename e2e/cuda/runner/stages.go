//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The groups. Every stage is also in "all".
const (
	checks = "checks"
	speed  = "speed"
	// large is what large models need: packed weights, FP8 KV and several ranks.
	large = "large"
)

// A stage is one process: `baton doctor`, or some of the tests in e2e/cuda.
type stage struct {
	name   string
	groups []string
	// timeout allows for an empty kernel cache, so that the stage can run alone.
	timeout time.Duration
	// test is a pattern for the whole names of its tests. A stage without one, or a command, has the tests that no other has.
	test string
	// command, unless nil, is run in place of a test.
	command []string
	// noKernels is set if none of Baton's GPU kernels runs, so that compute-sanitizer would tell nothing.
	noKernels bool
	about     string
}

// stages are in the order of how much they teach about a new card.
var stages = []stage{
	{
		name: "doctor", groups: []string{checks, speed}, timeout: 2 * time.Minute, command: []string{"./baton", "doctor", "--device=cuda"},
		about: "the driver, the libraries and each kernel",
	},
	{
		name: "llama", groups: []string{speed}, timeout: 3 * time.Minute, test: "TestSpeedOfLlama",
		about: "Llama-8B's speed, each kernel's time, and the choices made at start-up",
	},
	{
		name: "bits", groups: []string{checks}, timeout: 3 * time.Minute, test: "TestRealWidthsGiveEqualBitsInAnyBatch",
		about: "equal bits at real widths: alone, among 128 and in chunks",
	},
	{
		name: "accuracy", groups: []string{checks}, timeout: 2 * time.Minute, test: "TestErrorIsWithinTwiceThatOfTransformersInBF16",
		about: "the tiny checkpoints, against transformers",
	},
	{
		name: "wide", groups: []string{checks}, timeout: 2 * time.Minute, test: "TestAWideCheckpointAgreesWithTransformers",
		about: "a checkpoint of realistic width, against transformers",
	},
	{
		name: "mixture", groups: []string{speed}, timeout: 3 * time.Minute, test: "TestSpeedOfTheMixture",
		about: "as llama, for Qwen3-30B-A3B",
	},
	{
		name: "families", groups: []string{checks}, timeout: 3 * time.Minute, test: "TestFamilies.*",
		about: "tiny hybrids, gpt-oss, Gemma 4 and others against transformers, and scans of real sizes",
	},
	{
		name: "gptoss", groups: []string{speed}, timeout: 3 * time.Minute, test: "TestSpeedOfGPTOSS",
		about: "as llama, for gpt-oss-20b",
	},
	{
		name: "hybrid", groups: []string{speed}, timeout: 4 * time.Minute, test: "TestSpeedOfTheHybrid",
		about: "as llama, for Qwen3.5-27B",
	},
	{
		name: "clusters", groups: []string{checks}, timeout: 2 * time.Minute, test: "TestASplitClusterGivesTheBitsOfOneWorker",
		about: "split clusters, against one worker and the CPU",
	},
	{
		name: "packed", groups: []string{checks, large}, timeout: 3 * time.Minute, test: "TestPacked.*",
		about: "quantized checkpoints against their twins, equal bits at real widths, and failover",
	},
	{
		name: "llama70", groups: []string{speed, large}, timeout: 4 * time.Minute, test: "TestSpeedOfLlama70B",
		about: "as llama, for Llama-3.3-70B in FP8",
	},
	{
		name: "ranks", groups: []string{checks, speed, large}, timeout: 3 * time.Minute, test: "TestRanksAgainstOne",
		about: "the bits and the speed of a rank on each card, or of two on the only one",
	},
	{
		name: "kvfp8", groups: []string{checks, large}, timeout: 90 * time.Second, test: "TestFP8KV.*",
		about: "FP8 KV: equal bits, transfer, and the time of attention",
	},
	{
		name: "gauges", groups: []string{checks}, timeout: time.Minute, test: "TestABusyWorkerReportsItsGauges",
		about: "NVML's gauges under load",
	},
	{
		name: "sigterm", groups: []string{checks}, timeout: 90 * time.Second, test: "TestAWorkerWithAColdCacheLeavesCleanlyOnSIGTERM",
		about: "SIGTERM during and after compiling kernels",
	},
	{
		name: "pytorch", groups: []string{speed}, timeout: 90 * time.Second, test: "TestSpeedOfPyTorch", noKernels: true,
		about: "PyTorch's attention and products, on the shapes of llama and mixture",
	},
	{
		name: "transfer", groups: []string{speed}, timeout: 2 * time.Minute, test: "TestSpeedOfTransfers",
		about: "KV transfer, and what it costs a prefill",
	},
	{
		name: "cpu", groups: []string{speed}, timeout: 90 * time.Second, test: "TestSpeedOfTheCPU", noKernels: true,
		about: "the CPU backend at 1 to 16 threads",
	},
	{
		name: "loading", groups: []string{speed}, timeout: 90 * time.Second, test: "TestSpeedOfLoading",
		about: "loading weights from the disk",
	},
	{
		name: "rest", groups: []string{checks}, timeout: 2 * time.Minute,
		about: "failover, speculation, schemas, weight updates and every other test",
	},
}

func stageTable() string {
	table := "The groups are all, checks, speed and large. Stages run in this order:\n\n"
	for _, s := range stages {
		table += fmt.Sprintf("  %-9s %4.0f s  %s\n", s.name, s.timeout.Seconds(), s.about)
	}
	return table
}

// choose returns the stages that the arguments name, each once, in the order of the table.
func choose(args []string) ([]stage, error) {
	table, wanted := slices.Clone(stages), map[string]bool{}
	for _, arg := range args {
		name, text, timed := strings.Cut(arg, "=")
		timeout, err := time.ParseDuration(text)
		if timed && (err != nil || timeout <= 0) {
			return nil, fmt.Errorf("the timeout in %q must be a time such as 90s or 3m", arg)
		}
		known := false
		for i, s := range table {
			if name != "all" && name != s.name && !slices.Contains(s.groups, name) {
				continue
			}
			known, wanted[s.name] = true, true
			if timed {
				table[i].timeout = timeout
			}
		}
		if !known {
			return nil, fmt.Errorf("there is no stage or group %q: --help lists them", name)
		}
	}
	return slices.DeleteFunc(table, func(s stage) bool { return !wanted[s.name] }), nil
}

// arguments is the stage's command line, in the bundle's folder.
func (s stage) arguments() []string {
	if s.command != nil {
		return s.command
	}
	if s.test != "" {
		return []string{"./checks", "-test.v", "-test.run=^" + s.test + "$"}
	}
	var others []string
	for _, other := range stages {
		if other.test != "" {
			others = append(others, other.test)
		}
	}
	return []string{"./checks", "-test.v", "-test.skip=^(" + strings.Join(others, "|") + ")$"}
}
