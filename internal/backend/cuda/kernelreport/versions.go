package main

import (
	"fmt"
	"os/exec"
	"slices"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

const releaseCommit = "3e08e8c"

// kernel is a kernel and the block that it is launched with, which its machine code does not tell.
type kernel struct {
	module          kernels.Module
	name            string
	threads, shared int
}

func (k kernel) symbol() string { return k.module.Symbol(k.name) }

// version is the kernels of one commit.
type version struct {
	name    string
	kernels []kernel
	// compile returns the machine code, and a log with ptxas's figures.
	compile func(*nvidia.NVRTC, kernels.Module) (cubin []byte, log string, err error)
}

const verbosePtxas = "--ptxas-options=-v"

func current() version {
	return version{
		name:    "current",
		kernels: slices.Concat(attentionKernels(), expertKernels(), packedKernels(), recurrenceKernels()),
		compile: func(nvrtc *nvidia.NVRTC, m kernels.Module) ([]byte, string, error) {
			return kernels.Compiler{NVRTC: nvrtc, Arch: arch}.Compile(m, verbosePtxas)
		},
	}
}

func released() version {
	attention := func(headDim int) kernels.Module { return kernels.Module{Source: "attention", HeadDim: headDim} }
	return version{
		name: releaseCommit,
		kernels: []kernel{
			{attention(64), "attend_tiles", 128, 27648},
			{attention(64), "attend_splits", 32, 20736},
			{attention(128), "attend_tiles", 128, 52224},
			{attention(128), "attend_splits", 32, 39168},
			{attention(256), "attend_tiles", 128, 84992},
			{attention(256), "attend_splits", 32, 59648},
			{kernels.Module{Source: "experts"}, "expert_product", 128, 55296},
		},
		compile: compileReleased,
	}
}

func compileReleased(nvrtc *nvidia.NVRTC, m kernels.Module) ([]byte, string, error) {
	source, files := m.Source+".cu", map[string]string{}
	for _, name := range []string{source, "common.cuh", "ptx.cuh"} {
		text, err := exec.Command("git", "show", releaseCommit+":internal/backend/cuda/internal/kernels/"+name).Output()
		if err != nil {
			return nil, "", fmt.Errorf("reading %s of release %s needs Git's history: %w", name, releaseCommit, err)
		}
		files[name] = string(text)
	}
	return nvrtc.Compile(source, files, append(m.Defines(), fmt.Sprint("--gpu-architecture=sm_", arch), "--std=c++17", "--fmad=false", verbosePtxas))
}
