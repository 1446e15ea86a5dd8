// Package kernels holds the CUDA sources, the Go twins of their argument structs, and the disk
// cache of what NVRTC makes of them.
package kernels

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"regexp"
)

//go:embed *.cu *.cuh
var sources embed.FS

// The source files, without their extension.
const (
	Rows      = "rows"
	Attention = "attention"
	Sample    = "sample"
	Route     = "routing"
	Experts   = "experts"
	Packed    = "packed"
	Gather    = "gather"

	Recurrence = "recurrence"
)

// HeadDims lists the head sizes that attention is built for.
func HeadDims() []int { return []int{64, 96, 128, 256, 512} }

// CommonHeadDims are those of [All].
func CommonHeadDims() []int { return []int{64, 128, 256} }

// Module is one source file compiled for one variant.
type Module struct {
	Source  string
	F16     bool    // IEEE half precision in place of bfloat16
	HeadDim int     // for Attention only
	FP8KV   bool    // for Attention only
	Packing Packing // for Packed only
	KeyDim  int     // for Recurrence only
}

// All lists every module but those of [FP8KVModules], [RareModules], [RecurrenceModules] and [PackedModule], of which a model needs few.
func All() []Module {
	var all []Module
	for _, f16 := range []bool{false, true} {
		for _, source := range []string{Rows, Sample, Route, Experts, Gather} {
			all = append(all, Module{Source: source, F16: f16})
		}
		for _, dim := range CommonHeadDims() {
			all = append(all, Module{Source: Attention, F16: f16, HeadDim: dim})
		}
	}
	return all
}

func (m Module) variant() string {
	variant := "bf16"
	if m.F16 {
		variant = "f16"
	}
	if m.HeadDim != 0 {
		variant += fmt.Sprint("_", m.HeadDim)
	}
	if m.KeyDim != 0 {
		variant += fmt.Sprint("_k", m.KeyDim)
	}
	if m.FP8KV {
		variant += "_fp8kv"
	}
	if m.Source == Packed {
		variant += "_" + m.Packing.variant()
	}
	return variant
}

func (m Module) String() string { return m.Symbol(m.Source) }

// Symbol is the name of one of the module's kernels.
func (m Module) Symbol(kernel string) string { return kernel + "_" + m.variant() }

// Defines are the compiler options that select the variant.
func (m Module) Defines() []string {
	f16 := 0
	if m.F16 {
		f16 = 1
	}
	defines := []string{"-DVARIANT=" + m.variant(), fmt.Sprint("-DELEMENT_F16=", f16), fmt.Sprint("-DHEAD_DIM=", m.HeadDim)}
	if m.Source == Attention {
		defines = append(defines, fmt.Sprint("-DKV_FP8=", m.FP8KV))
	}
	if m.Source == Packed {
		defines = append(defines, m.Packing.defines()...)
	}
	if m.Source == Recurrence {
		defines = append(defines, fmt.Sprint("-DKEY_DIM=", m.KeyDim))
	}
	return defines
}

// Files returns the text of every source and header, by file name.
func Files() map[string]string {
	files := map[string]string{}
	entries, _ := sources.ReadDir(".") // embedded files can always be read
	for _, entry := range entries {
		text, _ := sources.ReadFile(entry.Name())
		files[entry.Name()] = string(text)
	}
	return files
}

var include = regexp.MustCompile(`(?m)^#include "(.+)"`)

// Files returns those of [Files] that the module is made of.
func (m Module) Files() map[string]string {
	files := map[string]string{}
	for pending := []string{m.Source + ".cu"}; len(pending) > 0; pending = pending[1:] {
		text, _ := sources.ReadFile(pending[0]) // the compiler reports one that is missing
		files[pending[0]] = string(text)
		for _, match := range include.FindAllSubmatch(text, -1) {
			pending = append(pending, string(match[1]))
		}
	}
	return files
}

// Digest changes whenever a source does.
func Digest() string { return digest(Files()) }

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:8])
}
