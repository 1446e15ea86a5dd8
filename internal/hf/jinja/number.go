package jinja

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// maxDigits is the most that Python reads or prints of an integer.
const maxDigits = 4300

func asInt(v Value) (int, bool) {
	switch v := v.(type) {
	case int:
		return v, true
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}

func mustInt(v Value) int {
	i, ok := asInt(v)
	if !ok {
		mustBeDefined(v)
		fail("expected an int of 64 bits, got %s", typeName(v))
	}
	return i
}

func asBig(v Value) (*big.Int, bool) {
	if i, ok := asInt(v); ok {
		return big.NewInt(int64(i)), true
	}
	i, ok := v.(*big.Int)
	return i, ok
}

// integer returns an int if i fits one.
func integer(i *big.Int) Value {
	if i.IsInt64() {
		return int(i.Int64())
	}
	checkBits(i.BitLen())
	return i
}

func checkBits(bits int) {
	if bits > maxDigits*10/3 {
		fail("it makes a number of more than %d digits", maxDigits)
	}
}

func isNumber(v Value) bool {
	switch v.(type) {
	case bool, int, *big.Int, float64:
		return true
	}
	return false
}

func mustFloat(v Value) float64 {
	switch v := v.(type) {
	case float64:
		return v
	case *big.Int:
		x, _ := v.Float64()
		return x
	}
	if !isNumber(v) {
		mustBeDefined(v)
		fail("expected a number, got %s", typeName(v))
	}
	return float64(mustInt(v))
}

func isFinite(x float64) bool { return !math.IsInf(x, 0) && !math.IsNaN(x) }

// truncate is Python's int() of a float.
func truncate(x float64) Value {
	if !isFinite(x) {
		fail("cannot make an int of %s", reprFloat(x))
	}
	i, _ := big.NewFloat(x).Int(nil)
	return integer(i)
}

var (
	integerSyntax = regexp.MustCompile(`^([-+]?)(0[box]_?)?([\da-z](?:_?[\da-z])*)$`)
	floatSyntax   = regexp.MustCompile(`^[-+]?((\d(_?\d)*\.?|(\d(_?\d)*)?\.\d(_?\d)*)(e[-+]?\d(_?\d)*)?|inf|infinity|nan)$`)
)

// parseInt is Python's int() of a string. With base 0 a prefix gives the base.
func parseInt(s string, base int) (Value, bool) {
	s = strings.TrimFunc(s, IsSpace)
	if len(s) > maxDigits || base < 0 || base == 1 || base > 36 {
		return nil, false
	}
	match := integerSyntax.FindStringSubmatch(strings.ToLower(s))
	if match == nil {
		return nil, false
	}
	sign, prefix, digits := match[1], match[2], match[3]
	switch own := map[string]int{"0b": 2, "0o": 8, "0x": 16}[strings.TrimSuffix(prefix, "_")]; {
	case own != 0 && (base == 0 || base == own):
		base = own
	case base == 0:
		base = 10
	default:
		digits = prefix + digits
	}
	i, ok := new(big.Int).SetString(sign+strings.ReplaceAll(digits, "_", ""), base)
	if !ok {
		return nil, false
	}
	return integer(i), true
}

// toFloat is Python's float().
func toFloat(v Value) (float64, bool) {
	mustBeDefined(v)
	if isNumber(v) {
		return mustFloat(v), true
	}
	s, _ := asString(v)
	if s = strings.ToLower(strings.TrimFunc(s, IsSpace)); !floatSyntax.MatchString(s) {
		return 0, false
	}
	if strings.HasSuffix(s, "nan") {
		return math.NaN(), true
	}
	x, _ := strconv.ParseFloat(strings.ReplaceAll(s, "_", ""), 64) // Out of range is infinity.
	return x, true
}

func intFilter(_ *run, a []Value) Value {
	value, fallback := a[0], a[1]
	if i, ok := asBig(value); ok {
		return integer(i)
	}
	if s, ok := asString(value); ok {
		if i, ok := parseInt(s, mustInt(a[2])); ok {
			return i
		}
	}
	if x, ok := toFloat(value); ok && isFinite(x) {
		return truncate(x)
	}
	return fallback
}

func floatFilter(_ *run, a []Value) Value {
	if x, ok := toFloat(a[0]); ok {
		return x
	}
	return a[1]
}

func absFilter(_ *run, a []Value) Value {
	if i, ok := asBig(a[0]); ok {
		return integer(new(big.Int).Abs(i))
	}
	return math.Abs(mustFloat(a[0]))
}

func roundFilter(_ *run, a []Value) Value {
	value, digits := a[0], min(max(sliceIndex(a[1], 0), -400), 400)
	x := mustFloat(value)
	switch method := mustString(a[2]); {
	case method == "ceil":
		return math.Ceil(x*math.Pow10(digits))/math.Pow10(digits) + 0 // + 0 makes -0 into 0
	case method == "floor":
		return math.Floor(x*math.Pow10(digits)) / math.Pow10(digits)
	case method != "common":
		fail("round's method must be common, ceil or floor")
	case !isFinite(x):
		return x
	}
	if i, ok := asBig(value); ok {
		return integer(roundHalfEven(new(big.Rat).SetInt(i), digits).Num())
	}
	rounded, _ := roundHalfEven(new(big.Rat).SetFloat64(x), digits).Float64()
	if a[1] == nil {
		return truncate(rounded)
	}
	return math.Copysign(rounded, x)
}

func roundHalfEven(x *big.Rat, digits int) *big.Rat {
	scale, _ := new(big.Rat).SetString("1e" + strconv.Itoa(digits))
	x.Mul(x, scale).Add(x, big.NewRat(1, 2))
	whole := new(big.Int).Div(x.Num(), x.Denom())
	if wasHalf := x.IsInt(); wasHalf && whole.Bit(0) == 1 {
		whole.Sub(whole, big.NewInt(1))
	}
	return x.Quo(x.SetInt(whole), scale)
}

func fileSizeFilter(_ *run, a []Value) Value {
	size, ok := toFloat(a[0])
	if !ok {
		fail("filesizeformat needs a number")
	}
	base, units := 1000.0, strings.Fields("kB MB GB TB PB EB ZB YB")
	if truthy(a[1]) {
		base, units = 1024, strings.Fields("KiB MiB GiB TiB PiB EiB ZiB YiB")
	}
	if size == 1 {
		return "1 Byte"
	} else if size < base {
		whole, _ := asBig(truncate(size))
		return whole.String() + " Bytes"
	}
	for size /= base; size >= base && len(units) > 1; units = units[1:] {
		size /= base
	}
	return strconv.FormatFloat(size, 'f', 1, 64) + " " + units[0]
}
