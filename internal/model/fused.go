package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/hf/safetensors"
)

// fusedRole is one of the tensors that hold something of every expert of a layer.
type fusedRole struct {
	// suffix follows the projection's name, and role is what each expert's own tensor would be called.
	suffix, role string
}

func fusedRoles() []fusedRole {
	return []fusedRole{
		{"", "weight"}, {"_scale_inv", "weight_scale_inv"}, {"_bias", "bias"},
		{"_blocks", "weight"}, {"_scales", "weight_scale"}, // MXFP4
	}
}

// separate takes apart the tensors that hold all of a layer's experts, if there are such.
func (f *files) separate(e experts) error {
	upName := "gate_up_proj"
	if e.each.up.outputs() == e.each.down.parts[0].in {
		upName = "up_proj"
	}
	if err := f.separateLinear(e, "down_proj", e.each.down); err != nil {
		return err
	}
	return f.separateLinear(e, upName, e.each.up)
}

func (f *files) separateLinear(e experts, name string, l linear) error {
	parts := l.stack().weights()
	rows, cols := l.stack().size()
	shape := f.tensors[e.prefix+name].Shape
	transposed := slices.Equal(shape, []int{e.count, cols, rows}) && (e.inputsFirst || rows != cols)
	for _, r := range fusedRoles() {
		t, ok := f.tensors[e.prefix+name+r.suffix]
		if !ok {
			continue
		}
		delete(f.tensors, e.prefix+name+r.suffix)
		if r.suffix == "" && !transposed {
			if err := checkShape(t, []int{e.count, rows, cols}); err != nil {
				return err
			}
		}
		if err := f.putExperts(e, t, parts, r.role, transposed && len(t.Shape) == 3); err != nil {
			return err
		}
	}
	return nil
}

// putExperts deals out the rows of t to the parts of each expert in turn. Their shapes are checked when they are found.
func (f *files) putExperts(e experts, t safetensors.Tensor, parts []weight, role string, transposed bool) error {
	rowAxis := 1
	if transposed {
		rowAxis = 2
	}
	if len(t.Shape) < 2 || len(t.Data) == 0 || t.Shape[0] != e.count || t.Shape[rowAxis]%len(parts) != 0 {
		var names []string
		for _, w := range parts {
			names = append(names, w.layer())
		}
		return fmt.Errorf("%s: tensor %q has the shape %v, but each of %d experts needs whole blocks for %s",
			t.Path, t.Name, t.Shape, e.count, strings.Join(names, " and "))
	}
	shape := []int{t.Shape[rowAxis] / len(parts)}
	if len(t.Shape) > 2 {
		shape = append(shape, elements(t.Shape)/e.count/t.Shape[rowAxis])
	}
	for i := range e.count * len(parts) {
		expert, part := i/len(parts), i%len(parts)
		name := fmt.Sprintf("%s%d.%s.%s", e.prefix, expert, parts[part].layer(), role)
		own := t.Part(i, e.count*len(parts), shape...)
		if transposed {
			own = t.Part(expert, e.count, shape...)
			f.transposed[name] = transposition{first: part * shape[0], width: t.Shape[2]}
		}
		if err := f.put(name, own); err != nil {
			return err
		}
	}
	return nil
}

// transposition says that a tensor's rows are the columns, from first on, of data that is width columns wide.
type transposition struct{ first, width int }

// rowMajor returns a tensor with its data as its shape says, in a copy if it is stored transposed.
func (f *files) rowMajor(name string) safetensors.Tensor {
	t := f.tensors[name]
	at, ok := f.transposed[name]
	if !ok {
		return t
	}
	defer t.Release()
	rows, cols := t.Shape[0], t.Shape[1]
	size := len(t.Data) / (cols * at.width)
	data := make([]byte, rows*cols*size)
	const band = 32 // columns at a time, so that both sides stay in the cache
	for from := 0; from < cols; from += band {
		for row := range rows {
			for col := from; col < min(from+band, cols); col++ {
				dst, src := (row*cols+col)*size, (col*at.width+at.first+row)*size
				for i := range size {
					data[dst+i] = t.Data[src+i]
				}
			}
		}
	}
	t.Data = data
	return t
}
