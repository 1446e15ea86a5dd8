// Package kernelcheck compares each operation of a device with a reference device on small inputs,
// so that a wrong kernel is a refusal to start and never wrong text.
//
// It uses nothing but the backend contract. A check is a short forward pass whose last activations
// are projected onto a few logits, which the log probabilities then reveal.
package kernelcheck

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// tolerance bounds a row's error, relative to the typical value. Rounding to BF16 causes about 0.01.
const tolerance = 0.04

// Opener starts a new device. Each check has one to itself, since a device serves one forward pass.
type Opener func() (backend.Device, error)

// Check tests one operation. It also uses some of those of the checks before it, so the first
// failure names the culprit.
type Check struct {
	Name string
	run  func(*rig)
}

// Result is what a check found.
type Result struct {
	// Error is that of the worst row, relative to the typical value.
	Error float64
	// Varies reports that a token's result depended on its batch.
	Varies bool
}

// Run returns an error unless device agrees with reference.
func (c Check) Run(device, reference Opener) (Result, error) {
	got, err := c.observe(device)
	if err != nil {
		return Result{}, err
	}
	want := observation{rows: got.expected}
	if got.expected == nil {
		if want, err = c.observe(reference); err != nil {
			return Result{}, fmt.Errorf("on the reference: %w", err)
		}
	}
	if !slices.Equal(got.tokens, want.tokens) {
		return Result{}, errors.New("it chose other tokens than the reference")
	}
	result := Result{Error: worstError(got.rows, want.rows), Varies: got.varies}
	if !(result.Error <= tolerance) {
		return result, fmt.Errorf("it is %.3g off the reference, and %v is allowed", result.Error, tolerance)
	}
	return result, nil
}

func (c Check) observe(open Opener) (observation, error) {
	device, err := open()
	if err != nil {
		return observation{}, err
	}
	r := newRig(device)
	c.run(r)
	// A device whose products vary has already said so, about the shapes that matter.
	r.varies = r.varies && device.Info().Warning == ""
	if err := device.Close(); r.err == nil {
		r.err = err
	}
	return r.observation, r.err
}

// worstError is NaN if any value is.
func worstError(got, want [][]float32) float64 {
	var worst, squares, count float64
	for i, row := range want {
		var errorSquares float64
		for j, value := range row {
			squares += float64(value) * float64(value)
			errorSquares += float64(got[i][j]-value) * float64(got[i][j]-value)
			count++
		}
		worst = max(worst, errorSquares/float64(len(row)))
	}
	return math.Sqrt(worst / (squares / count))
}
