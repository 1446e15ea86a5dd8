package kernel

import "math"

const (
	signBit = 1 << 31
	maxF16  = 65504
)

// widen converts from IEEE half precision.
func widen(half uint16) float32 {
	sign, magnitude := uint32(half&0x8000)<<16, uint32(half&0x7fff)<<13
	if half&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | magnitude)
	}
	// Multiplying moves the exponent to its new bias and normalizes a subnormal.
	return math.Float32frombits(sign|magnitude) * 0x1p112
}

// narrow converts to IEEE half precision, rounding to even and saturating.
func narrow(x float32) uint16 {
	sign := uint16(math.Float32bits(x)>>16) & 0x8000
	magnitude := math.Float32frombits(math.Float32bits(x) &^ signBit)
	switch {
	case math.IsNaN(float64(x)):
		return sign | 0x7e00
	case magnitude < 0x1p-14:
		return sign | uint16(math.RoundToEven(float64(magnitude)*0x1p24))
	}
	bits := math.Float32bits(min(magnitude, maxF16)) - 112<<23
	return sign | uint16((bits+0xfff+bits>>13&1)>>13)
}
