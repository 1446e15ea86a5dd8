package model

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// survey is the fetcher that only checks and counts.
type survey struct {
	source source
	err    error

	matrixValues, matrixBytes int64
	vectorValues              int64
	tableType                 backend.DType
	encodings                 []backend.Encoding
	matrices                  []backend.MatrixShape

	// parameters counts each stored value once, however many matrices it is in.
	parameters int64
	counted    map[string]bool
}

func (s *survey) table(w weight) backend.Matrix {
	if w.name == embeddingName {
		stored, _ := s.source.find(w) // add reports the error
		s.tableType = stored.plain().DType
	}
	s.add(backend.MatrixShape{Split: backend.ByRows, IsTable: true}, func(int) stack { return stackOf(w) })
	return nil
}

func (s *survey) matrix(split backend.Split, rows stack) backend.Matrix {
	s.add(backend.MatrixShape{Split: split}, func(int) stack { return rows })
	return nil
}

func (s *survey) experts(count int, rows func(int) stack) backend.ExpertMatrices {
	s.add(backend.MatrixShape{Experts: count}, rows)
	return nil
}

// add completes the shape of a matrix or of some experts, and counts them.
func (s *survey) add(shape backend.MatrixShape, rows func(int) stack) {
	if s.err != nil {
		return
	}
	var f form
	count := max(1, shape.Experts)
	f, s.err = findForm(s.source, count, rows)
	shape.Out, shape.In = rows(0).size()
	if f.packed.Packed() {
		shape.Packed = f.packed
	}
	s.matrices = append(s.matrices, shape)
	s.matrixValues += f.values
	s.matrixBytes += f.bytes
	s.countParameters(count, rows(0).weights())
	if f.packed.Packed() && !slices.Contains(s.encodings, f.packed) {
		s.encodings = append(s.encodings, f.packed)
	}
}

func (s *survey) countParameters(copies int, weights []weight) {
	for _, w := range weights {
		if !s.counted[w.name] {
			s.counted[w.name] = true
			s.parameters += int64(copies * elements(w.shape))
		}
	}
}

func (s *survey) vector(derive derivation, parts ...weight) backend.Vector {
	if s.err != nil {
		return nil
	}
	var f form
	if f, s.err = findMatrix(s.source, stackOf(parts...)); s.err == nil {
		s.constant(derive.apply(make([]float32, f.values)))
		s.countParameters(1, parts)
	}
	return nil
}

func (s *survey) constant(values []float32) backend.Vector {
	s.vectorValues += int64(len(values))
	return nil
}

func (*survey) buffer(backend.BufferKind, int) backend.Buffer { return nil }
