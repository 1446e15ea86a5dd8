package jinja

import (
	"math"
	"math/big"
	"slices"
)

var operators = map[string]func(r *run, a, b Value) Value{
	"+":  (*run).add,
	"-":  func(_ *run, a, b Value) Value { return subtraction.apply(a, b) },
	"*":  (*run).multiply,
	"/":  func(_ *run, a, b Value) Value { return division.apply(a, divisor(b)) },
	"//": func(_ *run, a, b Value) Value { return floorDivision.apply(a, divisor(b)) },
	"%":  (*run).modulo,
	"**": (*run).power,
	"~":  func(r *run, a, b Value) Value { return r.concatenate(r.str(a), r.str(b)) },
}

// arithmetic is an operator on numbers.
type arithmetic struct {
	symbol string
	// small is a short cut for integers of 32 bits. It may be nil.
	small    func(a, b int) int
	integers func(a, b *big.Int) Value
	floats   func(a, b float64) float64
}

var (
	addition = arithmetic{
		symbol:   "+",
		small:    func(a, b int) int { return a + b },
		integers: func(a, b *big.Int) Value { return integer(new(big.Int).Add(a, b)) },
		floats:   func(a, b float64) float64 { return a + b },
	}
	subtraction = arithmetic{
		symbol:   "-",
		small:    func(a, b int) int { return a - b },
		integers: func(a, b *big.Int) Value { return integer(new(big.Int).Sub(a, b)) },
		floats:   func(a, b float64) float64 { return a - b },
	}
	multiplication = arithmetic{
		symbol:   "*",
		small:    func(a, b int) int { return a * b },
		integers: func(a, b *big.Int) Value { return integer(new(big.Int).Mul(a, b)) },
		floats:   func(a, b float64) float64 { return a * b },
	}
	division = arithmetic{
		symbol: "/",
		integers: func(a, b *big.Int) Value {
			x, _ := new(big.Rat).SetFrac(a, b).Float64()
			if a.Sign() == 0 {
				return math.Copysign(0, float64(b.Sign()))
			}
			return x
		},
		floats: func(a, b float64) float64 { return a / b },
	}
	floorDivision = arithmetic{
		symbol:   "//",
		integers: func(a, b *big.Int) Value { return integer(floorQuotient(a, b)) },
		floats:   floorQuotientOfFloats,
	}
	remainder = arithmetic{
		symbol: "%",
		small:  func(a, b int) int { return (a%b + b) % b },
		integers: func(a, b *big.Int) Value {
			q := floorQuotient(a, b)
			return integer(q.Sub(a, q.Mul(q, b)))
		},
		floats: floorRemainderOfFloats,
	}
	exponentiation = arithmetic{symbol: "**", integers: powerOfIntegers, floats: powerOfFloats}
)

func (op arithmetic) apply(a, b Value) Value {
	if !isNumber(a) || !isNumber(b) {
		mustBeDefined(a)
		mustBeDefined(b)
		fail("unsupported operand types for %s: '%s' and '%s'", op.symbol, typeName(a), typeName(b))
	}
	if is[float64](a) || is[float64](b) {
		return op.floats(mustFloat(a), mustFloat(b))
	}
	if op.small != nil && isSmall(a) && isSmall(b) {
		return op.small(mustInt(a), mustInt(b))
	}
	x, _ := asBig(a)
	y, _ := asBig(b)
	return op.integers(x, y)
}

func isSmall(v Value) bool {
	i, ok := asInt(v)
	return ok && i == int(int32(i))
}

func divisor(v Value) Value {
	if isNumber(v) && !truthy(v) {
		fail("division by zero")
	}
	return v
}

func floorQuotient(a, b *big.Int) *big.Int {
	q, rest := new(big.Int).QuoRem(a, b, new(big.Int))
	if rest.Sign()*b.Sign() < 0 {
		q.Sub(q, big.NewInt(1))
	}
	return q
}

// floorRemainderOfFloats has the sign of b.
func floorRemainderOfFloats(a, b float64) float64 {
	rest := math.Mod(a, b)
	if rest != 0 && (rest < 0) != (b < 0) {
		rest += b
	}
	return math.Copysign(rest, b)
}

func floorQuotientOfFloats(a, b float64) float64 {
	rest := math.Mod(a, b)
	q := (a - rest) / b
	if rest != 0 && (rest < 0) != (b < 0) {
		q--
	}
	// q is whole but for rounding.
	whole := math.Floor(q)
	if q-whole > 0.5 {
		whole++
	}
	return math.Copysign(whole, a/b)
}

func (r *run) power(a, b Value) Value {
	r.spend(workPerReading / 4)
	return exponentiation.apply(a, b)
}

func powerOfIntegers(a, b *big.Int) Value {
	if b.Sign() < 0 {
		return powerOfFloats(mustFloat(a), mustFloat(b))
	}
	checkBits((a.BitLen() - 1) * sliceIndex(integer(b), 0))
	return integer(new(big.Int).Exp(a, b, nil))
}

func powerOfFloats(a, b float64) float64 {
	x := math.Pow(a, b)
	if !isFinite(x) && isFinite(a) && isFinite(b) {
		fail("%s ** %s is out of range", reprFloat(a), reprFloat(b))
	}
	if x == 0 || !isFinite(a) || !isFinite(b) || math.Abs(b) > math.MaxInt32 {
		return x
	}
	return math.Copysign(nearestPower(math.Abs(a), b), x)
}

// nearestPower is a ** b for a > 0. math.Pow is often wrong in the last digit, which Python prints.
func nearestPower(a, b float64) float64 {
	precise := func(x float64) *big.Float { return big.NewFloat(x).SetPrec(128) }
	result := precise(1)
	whole, fraction := math.Modf(math.Abs(b))
	for square, bits := precise(a), int(whole); bits > 0; bits >>= 1 {
		if bits&1 == 1 {
			result.Mul(result, square)
		}
		square.Mul(square, square)
	}
	for root, bits := precise(a), uint64(fraction*(1<<64)); bits > 0; bits <<= 1 {
		if root.Sqrt(root); bits>>63 == 1 {
			result.Mul(result, root)
		}
	}
	if b < 0 {
		result.Quo(precise(1), result)
	}
	x, _ := result.Float64()
	return x
}

func (r *run) concatenate(a, b string) string {
	r.checkText(len(a) + len(b))
	return a + b
}

func (r *run) add(a, b Value) Value {
	x, isString := asString(a)
	if y, ok := asString(b); ok && isString {
		if is[markup](a) || is[markup](b) {
			return markup(r.concatenate(string(r.escape(a)), string(r.escape(b))))
		}
		return r.concatenate(x, y)
	}
	if left, ok := asSequence(a); ok && !is[*view](a) && typeName(a) == typeName(b) {
		right, _ := asSequence(b)
		checkItems(len(left) + len(right))
		return sequenceLike(a, slices.Concat(left, right))
	}
	return addition.apply(a, b)
}

func sequenceLike(original Value, items []Value) Value {
	if is[List](original) {
		return List(items)
	}
	return tuple(items)
}

func (r *run) multiply(a, b Value) Value {
	if isNumber(a) && !isNumber(b) {
		a, b = b, a
	}
	if s, ok := asString(a); ok {
		return like(a, r.repeat(s, mustInt(b)))
	}
	if items, ok := asSequence(a); ok && !is[*view](a) {
		times := min(max(mustInt(b), 0), maxItems+1)
		checkItems(len(items) * times)
		return sequenceLike(a, slices.Repeat(items, times))
	}
	return multiplication.apply(a, b)
}

func (r *run) modulo(a, b Value) Value {
	if _, ok := asString(a); ok {
		return r.percentFormat(a, b)
	}
	return remainder.apply(a, divisor(b))
}
