// Package open turns a --device name into a running backend whose kernels have been checked.
package open

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
)

// Options select and configure a device.
type Options struct {
	// Name is auto, cpu, cuda, cuda:N or cuda:N,M,… Empty is auto: GPUs if there are any, else the CPU.
	Name string
	// TensorParallelSize is the number of ranks; 0 is one for each card that Name lists, or else 1.
	TensorParallelSize int
	// Threads is the size of the CPU thread pool; 0 is one for each core.
	Threads      int
	Quantization backend.Quantization
	// CUDALibraryPath lists folders, separated as in PATH, to search first for NVIDIA's libraries.
	CUDALibraryPath string
	// KernelCacheDir keeps compiled GPU kernels; empty is a folder in the user's cache.
	KernelCacheDir string
	// MemoryFraction is the share of a GPU for weights, activations and KV; 0 is the default.
	MemoryFraction float64
	// Weights is the type of the checkpoint's matrices, which a GPU computes in.
	Weights backend.DType
	// Encodings are those of the packed matrices to come, whose kernels are compiled and checked too.
	Encodings []backend.Encoding
	// KV is likewise the type of the pools to come.
	KV backend.KVType
	// State is likewise the layout of the recurrent layers' pool, and zero if there is none.
	State backend.StateLayout
	// Uses are likewise the rarer operations to come.
	Uses backend.Uses
	// Eager and NoPeerAccess are those of [cuda.Options].
	Eager, NoPeerAccess bool
	// Log is told which kernels a GPU has chosen. It may be nil.
	Log *slog.Logger
}

// Choice is a parsed device name.
type Choice struct {
	Kind Kind
	// Named are the cards that the name gave, in its order. One may come more than once.
	Named []int
}

// Kind is a family of devices.
type Kind string

// The kinds.
const (
	Auto Kind = "auto"
	CPU  Kind = "cpu"
	CUDA Kind = "cuda"
)

// MaxRanks bounds --tensor-parallel-size.
const MaxRanks = 64

// Parse reads a device name.
func Parse(name string) (Choice, error) {
	switch kind := Kind(name); kind {
	case "":
		return Choice{Kind: Auto}, nil
	case Auto, CPU, CUDA:
		return Choice{Kind: kind}, nil
	}
	malformed := fmt.Errorf("--device must be auto, cpu, cuda, cuda:N or a list such as cuda:0,1, not %q", name)
	if !strings.HasPrefix(name, "cuda:") {
		return Choice{}, malformed
	}
	choice := Choice{Kind: CUDA}
	for card := range strings.SplitSeq(name, ",") {
		index, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(card), "cuda:"), 10, 16)
		if err != nil {
			return Choice{}, malformed
		}
		choice.Named = append(choice.Named, int(index))
	}
	if len(choice.Named) > MaxRanks {
		return Choice{}, fmt.Errorf("--device names %d cards, and a worker has at most %d ranks", len(choice.Named), MaxRanks)
	}
	return choice, nil
}

// Cards returns the card of each rank, for a --tensor-parallel-size that is 0 if it was not given.
// A list names every rank's card. One card, or else card 0, is the first of consecutive ones.
func (c Choice) Cards(size int) ([]int, error) {
	if size < 0 || size > MaxRanks {
		return nil, fmt.Errorf("--tensor-parallel-size must be between 1 and %d, got %d", MaxRanks, size)
	}
	if len(c.Named) > 1 {
		if size != 0 && size != len(c.Named) {
			return nil, fmt.Errorf("--device names %d cards, but --tensor-parallel-size is %d: name one card for each rank, or leave the size out", len(c.Named), size)
		}
		return c.Named, nil
	}
	cards := make([]int, max(1, size))
	for rank := range cards {
		cards[rank] = rank
		if len(c.Named) == 1 {
			cards[rank] += c.Named[0]
		}
	}
	return cards, nil
}

// Ranks is how many ranks the options ask for, by their size or by their list of cards.
func (o Options) Ranks() (int, error) {
	cards, err := o.cards()
	return len(cards), err
}

func (o Options) cards() ([]int, error) {
	choice, err := Parse(o.Name)
	if err != nil {
		return nil, err
	}
	return choice.Cards(o.TensorParallelSize)
}
