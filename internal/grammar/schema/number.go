package schema

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"strings"
)

const (
	maxDigits = 20 // on either side of the point, unless the bounds need more
	// exactDigits is as many as a double keeps, and so a multiple of a fraction has.
	exactDigits = 15
	// maxMultiple bounds a step, counted in units of its last digit.
	maxMultiple = 1e15
)

func (c *Compiler) number(all conjunction, integer bool) *expr {
	var lower, upper []bound
	var step *big.Rat
	for _, n := range all {
		lower, upper = append(lower, n.lower...), append(upper, n.upper...)
		if n.multipleOf == nil || c.Err() != nil {
			continue
		}
		c.extended = c.extended || step != nil && step.Cmp(n.multipleOf) != 0
		if step = commonMultiple(cmp.Or(step, n.multipleOf), n.multipleOf); integer {
			step = commonMultiple(step, big.NewRat(1, 1))
		}
		if _, units := unitsOf(step); units.Cmp(big.NewInt(maxMultiple)) > 0 {
			c.refuse(n, "multipleOf", fmt.Sprintf("cannot be enforced with more than %d digits", exactDigits))
		}
	}
	key := fmt.Appendln(nil, "number", integer, step)
	for side, bounds := range [][]bound{lower, upper} {
		for _, b := range bounds {
			key = fmt.Appendln(key, side, b.value, b.exclusive)
		}
	}
	if c.Spend(len(key)/8) && c.scalars[string(key)] == nil {
		c.scalars[string(key)] = c.newNumber(lower, upper, step, integer)
	}
	return cmp.Or(c.scalars[string(key)], c.Empty())
}

// commonMultiple returns the least one.
func commonMultiple(a, b *big.Rat) *big.Rat {
	ratio := new(big.Rat).Quo(a, b)
	return new(big.Rat).Mul(a, new(big.Rat).SetInt(ratio.Denom()))
}

// unitsOf returns the digits after a decimal's point, and its value without the point.
func unitsOf(decimal *big.Rat) (scale int, units *big.Int) {
	scale, _ = decimal.FloatPrec()
	return scale, new(big.Rat).Mul(decimal, new(big.Rat).SetInt(powerOfTen(scale))).Num()
}

func (c *Compiler) newNumber(lower, upper []bound, step *big.Rat, integer bool) *expr {
	if lower == nil && upper == nil && step == nil && !c.canonical {
		return c.anyNumber(integer)
	}
	d := digits{Compiler: c, multiple: 1, longest: maxDigits, memo: map[digitState]*expr{}}
	switch {
	case step != nil:
		scale, units := unitsOf(step)
		if d.scale, d.multiple = scale, units.Int64(); scale > 0 {
			d.longest = exactDigits
		}
	case !integer:
		d.scale = scaleFor(append(lower, upper...))
		d.longest += d.scale
	}
	// Negating a number turns its upper bounds into lower ones.
	least, negatedMost := d.least(lower, 1), d.least(upper, -1)
	return c.Choice(
		d.magnitudes(0, least, negate(negatedMost)),
		c.Seq(c.Literal("-"), d.magnitudes(1, negatedMost, negate(least))),
	)
}

func (c *Compiler) anyNumber(integer bool) *expr {
	digit := c.Range('0', '9')
	whole := c.Choice(c.Literal("0"), c.Seq(c.Range('1', '9'), c.Repeat(digit, 0, maxDigits-1)))
	whole = c.Seq(c.Optional(c.Literal("-")), whole)
	if integer {
		return whole
	}
	exponent := c.Optional(c.oneOfBytes("eE"), c.Optional(c.oneOfBytes("+-")), c.Repeat(digit, 1, 2))
	return c.Seq(whole, c.Optional(c.Literal("."), c.Repeat(digit, 1, maxDigits)), exponent)
}

// scaleFor returns how many digits after the point can tell numbers of these sizes apart.
func scaleFor(bounds []bound) int {
	scale := maxDigits
	for _, b := range bounds {
		if f, _ := b.value.Float64(); f != 0 {
			scale = max(scale, 3-int(math.Log10(math.Abs(f))))
		}
	}
	return scale
}

func negate(n *big.Int) *big.Int {
	if n == nil {
		return nil
	}
	return new(big.Int).Neg(n)
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// digits builds the decimals, without an exponent, that lie between bounds. It counts in
// units of the last possible digit, so that all its arithmetic is on integers.
type digits struct {
	*Compiler
	scale    int // digits after the point
	longest  int // digits in all, unless the bounds need more
	multiple int64
	memo     map[digitState]*expr
}

// least returns the smallest count of units that meets the bounds times sign, or nil.
func (d *digits) least(bounds []bound, sign int64) (least *big.Int) {
	for _, b := range bounds {
		value := new(big.Rat).Mul(b.value, big.NewRat(sign, 1))
		// The reader will round to a double, which must not land on the bound.
		if f, _ := value.Float64(); b.exclusive && d.scale > 0 && f < math.MaxFloat64 {
			value.SetFloat64(math.Nextafter(f, math.Inf(1)))
		}
		value.Mul(value, new(big.Rat).SetInt(powerOfTen(d.scale)))
		units := new(big.Int).Div(value.Num(), value.Denom())
		if b.exclusive || !value.IsInt() {
			units.Add(units, big.NewInt(1))
		}
		if least == nil || units.Cmp(least) > 0 {
			least = units
		}
	}
	return least
}

// magnitudes is the numbers from lo, or at least floor, to hi. Either may be nil.
func (d *digits) magnitudes(floor int64, lo, hi *big.Int) *expr {
	if lo == nil || lo.Cmp(big.NewInt(floor)) < 0 {
		lo = big.NewInt(floor)
	}
	choice := d.Choice()
	shortest := max(len(lo.String()), d.scale+1)
	for length := shortest; length <= max(d.longest, shortest+1) && d.Err() == nil; length++ {
		first, last := powerOfTen(length-1), new(big.Int).Sub(powerOfTen(length), big.NewInt(1))
		if length == shortest {
			first = lo
		}
		if hi != nil && hi.Cmp(last) < 0 {
			last = hi
		}
		if first.Cmp(last) <= 0 {
			pad := func(n *big.Int) string { return strings.Repeat("0", length-len(n.String())) + n.String() }
			choice.Add(d.from(digitState{left: length, lo: pad(first), hi: pad(last)}))
		}
	}
	return choice
}

// digitState is a point inside a number. lo and hi are the remaining digits of each bound
// for as long as the number has equalled it, and then empty.
type digitState struct {
	left      int // digits that may still be written
	lo, hi    string
	remainder int64 // of the number so far, with zeros for the digits that are left
	// padded says that the last digit is a zero after the point, which a canonical number does not end with.
	padded bool
}

func (d *digits) from(s digitState) *expr {
	if strings.Trim(s.lo, "0") == "" {
		s.lo = ""
	}
	if strings.Trim(s.hi, "9") == "" {
		s.hi = ""
	}
	if e := d.memo[s]; e != nil {
		return e
	}
	e, next := d.Choice(), d.Choice()
	d.memo[s] = e
	if s.left <= d.scale && s.lo == "" && s.remainder == 0 && !s.padded {
		e.Add(d.Empty())
	}
	if s.left == 0 || d.Err() != nil {
		return e
	}
	for digit := byte('0'); digit <= '9'; digit++ {
		after, ok := d.after(s, digit)
		if !ok {
			continue
		}
		first := digit
		for other, ok := d.after(s, digit+1); ok && other == after; other, ok = d.after(s, digit+1) {
			digit++
		}
		next.Add(d.Seq(d.Range(first, digit), d.from(after)))
	}
	if s.left == d.scale {
		next = d.Seq(d.Literal("."), next)
	}
	e.Add(next)
	return e
}

func (d *digits) after(s digitState, digit byte) (digitState, bool) {
	if digit > '9' || s.lo != "" && digit < s.lo[0] || s.hi != "" && digit > s.hi[0] {
		return s, false
	}
	after := digitState{left: s.left - 1, padded: d.canonical && digit == '0' && s.left <= d.scale}
	weight := int64(1)
	for i := 0; i < after.left && d.multiple > 1; i++ {
		weight = weight * 10 % d.multiple
	}
	after.remainder = (s.remainder + weight*int64(digit-'0')) % d.multiple
	if lacking := (d.multiple - after.remainder) % d.multiple; float64(lacking) >= math.Pow10(after.left) {
		return s, false
	}
	if s.lo != "" && digit == s.lo[0] {
		after.lo = s.lo[1:]
	}
	if s.hi != "" && digit == s.hi[0] {
		after.hi = s.hi[1:]
	}
	return after, true
}
