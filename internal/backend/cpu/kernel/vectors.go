package kernel

import "math"

func portableVectors() Vectors {
	return Vectors{
		Combine: combine, Scale: scale, Weigh: weigh,
		SumSquares: sumSquares, Max: largest, MaxAbs: largestAbs,
		Exp: exp, Above: above, Gate: gated, Sigmoid: sigmoid, Clamp: clamp, Rotate: rotate,
		Narrow: narrowAll, Quantize: quantize, Convolve: convolve, Prefetch: func([]byte) {},
	}
}

func combine(x, y []float32, a, b float32) {
	for i := range x {
		x[i] = a*x[i] + b*y[i]
	}
}

func scale(dst, x []float32, a float32) {
	for i := range dst {
		dst[i] = a * x[i]
	}
}

func weigh(dst, x, weight []float32, a float32) {
	for i := range dst {
		dst[i] = a * x[i] * weight[i]
	}
}

func sumSquares(x []float32) float32 {
	var sum float64
	for _, v := range x {
		sum += float64(v) * float64(v)
	}
	return float32(sum)
}

func largest(x []float32) float32 {
	most := float32(math.Inf(-1))
	for _, v := range x {
		if v > most {
			most = v
		}
	}
	return most
}

func largestAbs(x []float32) float32 {
	var most float32
	for _, v := range x {
		most = max(most, v, -v)
	}
	return most
}

func exp(dst, x []float32, shift, scale float32) float32 {
	var sum float64
	for i := range dst {
		exponent := (x[i] - shift) * scale
		dst[i] = 0
		if exponent >= ExpFloor {
			dst[i] = float32(math.Exp(float64(exponent)))
			sum += float64(dst[i])
		}
	}
	return float32(sum)
}

func above(x []float32, floor float32) (sum, count float32) {
	for _, v := range x {
		if v >= floor {
			sum += v
			count++
		}
	}
	return sum, count
}

func gated(dst, gate, up []float32, a, b float32) {
	for i := range dst {
		x := gate[i]
		dst[i] = x / (1 + float32(math.Exp(float64(-x*(a+b*x*x))))) * up[i]
	}
}

func sigmoid(dst, gate, up []float32, a float32) {
	for i := range dst {
		dst[i] = up[i] / (1 + float32(math.Exp(float64(-a*gate[i]))))
	}
}

func clamp(dst, x []float32, least, most float32) {
	for i := range dst {
		dst[i] = min(max(x[i], least), most)
	}
}

func rotate(x, y, cos, sin []float32) {
	for i := range x {
		x[i], y[i] = x[i]*cos[i]-y[i]*sin[i], y[i]*cos[i]+x[i]*sin[i]
	}
}

func narrowAll(dst []uint16, x []float32) {
	for i := range dst {
		dst[i] = narrow(x[i])
	}
}

func convolve(dst, bias, weights []float32, weightStride int, x []float32, taps int) {
	convolveFrom(0, dst, bias, weights, weightStride, x, taps)
}

func convolveFrom(first int, dst, bias, weights []float32, weightStride int, x []float32, taps int) {
	for i := first; i < len(dst); i++ {
		sum := bias[i]
		for tap := range taps {
			sum += weights[tap*weightStride+i] * x[tap*len(dst)+i]
		}
		dst[i] = sum
	}
}

func quantize(dst []int16, x []float32, a float32) {
	for i := range dst {
		dst[i] = int16(math.RoundToEven(float64(a * x[i])))
	}
}
