//go:build cudatest

package cudatest

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestFragmentLayoutsAreThoseOfCUTLASS(t *testing.T) {
	wheels, program := Wheels(t), filepath.Join(t.TempDir(), "layouts")
	err := Compile("standin", "-w", "-isystem", filepath.Join(wheels, "cutlass_library", "source", "include"),
		"-isystem", Headers(wheels), "-isystem", filepath.Join(Headers(wheels), "cccl"), "layouts.cc", "-o", program)
	if err != nil {
		t.Fatal(err)
	}
	// For each lane: A, B and C of two mma types, and the rows and results of two ldmatrix forms.
	const cells = "2048" // 32 × (2 × (8 + 4 + 4) + 2 × (8 + 8))
	if output, err := exec.Command(program).Output(); err != nil || string(output) != cells {
		t.Errorf("got %q, %v; want %s cells that agree", output, err, cells)
	}
}
