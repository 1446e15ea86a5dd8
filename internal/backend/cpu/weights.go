package cpu

import (
	"errors"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// stripWidth is the number of outputs that threads share out as one: the two
// panels that a kernel.MatVec takes. Matrices and buffers are padded to it.
const stripWidth = 2 * kernel.PanelWidth

type matrix struct {
	format     kernel.Format
	out, in    int
	panelBytes int
	data       []byte
}

func (m *matrix) Shape() (out, in int) { return m.out, m.in }

func (m *matrix) strips() int { return ceilDiv(m.out, stripWidth) }

// panels returns count panels, starting with the one that holds output.
func (m *matrix) panels(output, count int) []byte {
	return m.data[output/kernel.PanelWidth*m.panelBytes:][:count*m.panelBytes]
}

type experts []*matrix

func (e experts) Shape() (count, out, in int) { return len(e), e[0].out, e[0].in }

type vector struct{ values []float32 }

func (v *vector) Len() int { return len(v.values) }

func (d *device) LoadMatrix(parts ...backend.Tensor) (backend.Matrix, error) {
	m, err := d.pack(parts)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// LoadTable keeps no second copy for Embed, which gathers its rows from the panels.
func (d *device) LoadTable(table backend.Tensor) (backend.Matrix, error) { return d.LoadMatrix(table) }

func (d *device) LoadExperts(count int, parts func(expert int) ([]backend.Tensor, error)) (backend.ExpertMatrices, error) {
	if count < 1 {
		return nil, fmt.Errorf("a mixture needs at least one expert, got %d", count)
	}
	all := make(experts, count)
	for i := range all {
		tensors, err := parts(i)
		if err != nil {
			return nil, err
		}
		if all[i], err = d.pack(tensors); err != nil {
			return nil, fmt.Errorf("expert %d: %w", i, err)
		}
		if all[i].out != all[0].out || all[i].in != all[0].in {
			return nil, fmt.Errorf("expert %d is %d×%d, but expert 0 is %d×%d", i, all[i].out, all[i].in, all[0].out, all[0].in)
		}
	}
	return all, nil
}

func (d *device) LoadVector(values []float32) (backend.Vector, error) {
	memory, err := d.memory.allocate(4 * len(values))
	if err != nil {
		return nil, err
	}
	v := &vector{view[float32](memory)}
	copy(v.values, values)
	return v, nil
}

func (d *device) pack(parts []backend.Tensor) (*matrix, error) {
	if len(parts) == 0 {
		return nil, errors.New("a matrix needs at least one tensor")
	}
	m := &matrix{format: formatOf(parts[0].DType), in: parts[0].Cols}
	for _, part := range parts {
		if err := checkTensor(part, m.in); err != nil {
			return nil, err
		}
		if part.DType != parts[0].DType {
			m.format = kernel.F32
		}
		m.out += part.Rows
	}
	if d.quantization == backend.QuantizeInt8 {
		m.format = kernel.Int8
	}
	m.panelBytes = m.format.PanelBytes(m.in)
	var err error
	if m.data, err = d.memory.allocate(2 * m.strips() * m.panelBytes); err != nil {
		return nil, err
	}
	d.team.runRows(&packJob{m, parts}, m.strips(), stripWidth*m.in)
	return m, nil
}

func checkTensor(t backend.Tensor, cols int) error {
	switch {
	case t.DType != backend.F32 && t.DType != backend.F16 && t.DType != backend.BF16:
		return fmt.Errorf("unknown element type %d", t.DType)
	case t.Rows < 1 || t.Cols < 1 || len(t.Data) != t.Rows*t.Cols*t.DType.Size():
		return fmt.Errorf("a %d×%d tensor cannot have %d bytes", t.Rows, t.Cols, len(t.Data))
	case t.Cols != cols:
		return fmt.Errorf("cannot stack tensors of %d and %d columns", cols, t.Cols)
	}
	return nil
}

func formatOf(dtype backend.DType) kernel.Format {
	switch dtype {
	case backend.F16:
		return kernel.F16
	case backend.BF16:
		return kernel.BF16
	default:
		return kernel.F32
	}
}

// packJob fills the strips of a matrix.
type packJob struct {
	matrix *matrix
	parts  []backend.Tensor
}

func (j *packJob) run(_ *scratch, from, to int) {
	m, first := j.matrix, 0
	for _, part := range j.parts {
		rowBytes := part.Cols * part.DType.Size()
		for output := max(first, from*stripWidth); output < min(first+part.Rows, to*stripWidth); output++ {
			row := part.Data[(output-first)*rowBytes:][:rowBytes]
			m.format.Pack(m.panels(output, 1), output%kernel.PanelWidth, row, formatOf(part.DType))
		}
		first += part.Rows
	}
}
