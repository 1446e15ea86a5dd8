package kernel

import (
	"encoding/binary"
	"math"
)

// Format is the element type of a panel. A panel holds PanelWidth rows of a weight
// matrix, transposed, so that the weights of all its outputs for one input are adjacent.
type Format uint8

// The formats.
const (
	F32 Format = iota
	F16
	// BF16 pairs output i with output i+8 in one 32-bit word, so that a shift and
	// a mask widen a whole line.
	BF16
	// Int8 is a series of groups. Each has a line of BF16 scales and then, for each
	// pair of inputs, the two weights of every output.
	Int8

	floatFormats = Int8
)

// The shape of an Int8 group.
const (
	// GroupDepth is the number of inputs that share a scale.
	GroupDepth = 64
	scaleBytes = 2 * PanelWidth
	groupBytes = scaleBytes + GroupDepth*PanelWidth
)

// Groups is the number of Int8 groups that hold depth inputs.
func Groups(depth int) int { return (depth + GroupDepth - 1) / GroupDepth }

// PanelBytes is the size of a panel with depth inputs.
func (f Format) PanelBytes(depth int) int {
	if f == Int8 {
		return Groups(depth) * groupBytes
	}
	return depth * PanelWidth * f.size()
}

func (f Format) size() int {
	if f == F32 {
		return 4
	}
	return 2
}

// offset is where an output's weight lies within a line.
func (f Format) offset(output int) int {
	if f == BF16 {
		return output%8*4 + output/8*2
	}
	return output * f.size()
}

func (f Format) decode(element []byte) float32 {
	switch f {
	case F16:
		return widen(binary.LittleEndian.Uint16(element))
	case BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(element)) << 16)
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(element))
	}
}

// Pack stores one output's weights, which are little-endian elements of the float
// format from, in a panel. The panel's format is from, F32 or Int8.
func (f Format) Pack(panel []byte, output int, weights []byte, from Format) {
	size := from.size()
	depth := len(weights) / size
	switch f {
	case Int8:
		packInt8(panel, output, weights, from)
	case F32:
		for k := range depth {
			binary.LittleEndian.PutUint32(panel[(k*PanelWidth+output)*4:], math.Float32bits(from.decode(weights[k*size:])))
		}
	default:
		column := panel[f.offset(output):]
		for k := range depth {
			binary.LittleEndian.PutUint16(column[k*PanelWidth*2:], binary.LittleEndian.Uint16(weights[k*2:]))
		}
	}
}

func packInt8(panel []byte, output int, weights []byte, from Format) {
	var values [GroupDepth]float32
	size := from.size()
	for group := panel; len(weights) > 0; group = group[groupBytes:] {
		n := min(GroupDepth, len(weights)/size)
		var largest uint32 // magnitudes order as their bits do
		for k := range n {
			values[k] = from.decode(weights[k*size:])
			largest = max(largest, math.Float32bits(values[k])&^signBit)
		}
		weights = weights[n*size:]

		// Rounding the scale up keeps the largest weight in range.
		scale := (math.Float32bits(math.Float32frombits(largest)/math.MaxInt8) + 0xffff) >> 16
		binary.LittleEndian.PutUint16(group[BF16.offset(output):], uint16(scale))
		if scale == 0 {
			continue
		}
		inverse := 1 / float64(math.Float32frombits(scale<<16))
		for k, value := range values[:n] {
			group[int8Offset(k, output)] = byte(int8(math.RoundToEven(float64(value) * inverse)))
		}
	}
}

func int8Offset(k, output int) int { return scaleBytes + k/2*2*PanelWidth + output*2 + k%2 }

// Unpack sets dst to one output's weights.
func (f Format) Unpack(dst []float32, panel []byte, output int) {
	if f == Int8 {
		for k := range dst {
			group := panel[k/GroupDepth*groupBytes:]
			dst[k] = float32(int8(group[int8Offset(k%GroupDepth, output)])) * BF16.decode(group[BF16.offset(output):])
		}
		return
	}
	column, line := panel[f.offset(output):], f.PanelBytes(1)
	for k := range dst {
		dst[k] = f.decode(column[k*line:])
	}
}
