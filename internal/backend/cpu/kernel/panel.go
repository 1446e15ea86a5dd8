package kernel

import (
	"encoding/binary"
	"math"
	"slices"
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
	for run := range slices.Chunk(weights, GroupDepth*from.size()) {
		clear(values[:])
		from.decodeRun(values[:], run)
		packGroup((*[groupBytes]byte)(panel), output, &values)
		panel = panel[groupBytes:]
	}
}

func (f Format) decodeRun(dst []float32, run []byte) {
	if f == BF16 { // most checkpoints, so worth a loop without calls
		for k := range len(run) / 2 {
			dst[k] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(run[2*k:])) << 16)
		}
		return
	}
	for k := range len(run) / f.size() {
		dst[k] = f.decode(run[k*f.size():])
	}
}

func packGroup(group *[groupBytes]byte, output int, values *[GroupDepth]float32) {
	var largest uint32 // magnitudes order as their bits do
	for _, value := range values {
		largest = max(largest, math.Float32bits(value)&^signBit)
	}
	// Rounding the scale up keeps the largest weight in range.
	scale := (math.Float32bits(math.Float32frombits(largest)/math.MaxInt8) + 0xffff) >> 16
	binary.LittleEndian.PutUint16(group[BF16.offset(output):], uint16(scale))
	divisor := max(math.Float32frombits(scale<<16), math.SmallestNonzeroFloat32)

	const rounder = 0x1.8p23 // adding it leaves the nearest integer in the low bits
	for k := 0; k < GroupDepth; k += 2 {
		pair := group[int8Offset(k, output):]
		pair[1] = byte(math.Float32bits(values[k+1]/divisor + rounder))
		pair[0] = byte(math.Float32bits(values[k]/divisor + rounder))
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
