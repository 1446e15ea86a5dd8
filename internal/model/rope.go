package model

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"strings"

	"github.com/zeebo/xxh3"
)

// rope is a rotary position encoding. The zero value is none.
type rope struct {
	kind string // default, linear, llama3, yarn, longrope or proportional
	// dim is how many elements of a head rotate. The others stay.
	dim int
	// fraction is partial_rotary_factor. A proportional encoding spans the whole head, and stops all but this share of its pairs.
	fraction float64
	theta    float64
	// factor slows the rotation: of every pair when linear, otherwise of the slow pairs.
	factor float64
	// Over the original context, a pair that turns more than fastTurns times keeps its
	// speed, one that turns fewer than slowTurns times is slowed, and those between are blended.
	original             int
	slowTurns, fastTurns float64
	// truncate widens YaRN's blended range to whole pairs.
	truncate bool
	// gain multiplies the cosines and sines.
	gain float64
	// LongRoPE slows each pair by its short factor, and by its long one once a sequence outgrows the original context.
	short, long []float64
}

func (r rope) equal(other rope) bool { return reflect.DeepEqual(r, other) }

// parseRope reads one encoding for the whole of every head.
func (c *config) parseRope(k keys, headDim int) rope {
	for _, holder := range []keys{k, k.object("rope_parameters"), k.object("rope_scaling")} {
		holder.only("partial_rotary_factor", 1.0, "partial RoPE")
	}
	return c.parsePartialRope(k, headDim)
}

// parsePartialRope also reads partial_rotary_factor. Transformers 4 saves rope_theta and
// rope_scaling; 5 saves rope_parameters.
func (c *config) parsePartialRope(k keys, headDim int) rope {
	read := func(key string) rope {
		parameters := k.object(key).withDefaults(map[string]any{"partial_rotary_factor": k.get("partial_rotary_factor")})
		if k.has("original_max_position_embeddings") {
			parameters.values["original_max_position_embeddings"] = float64(k.count("original_max_position_embeddings"))
		}
		return parseRopeParameters(parameters, k.positive("rope_theta"), headDim, c.maxPositions)
	}
	r := read("rope_parameters")
	if len(k.object("rope_scaling").values) > 0 {
		scaled := read("rope_scaling")
		if k.has("rope_parameters") && !scaled.equal(r) {
			k.refuse("rope_scaling", "it disagrees with rope_parameters; move its keys there")
		}
		r = scaled
	}
	c.maxPositions = max(c.maxPositions, r.reach())
	return r
}

// withoutImageAxes drops the settings that give an image's tokens three positions each. Text has
// the same position on all three axes, so they leave it the plain encoding.
func withoutImageAxes(k keys) keys {
	return editRope(k, func(parameters map[string]any) {
		maps.DeleteFunc(parameters, func(name string, value any) bool { return strings.HasPrefix(name, "mrope_") || value == "mrope" })
	})
}

// editRope returns keys whose RoPE settings, in either spelling, have been through edit.
func editRope(k keys, edit func(parameters map[string]any)) keys {
	k = k.withDefaults(nil)
	for _, key := range []string{"rope_parameters", "rope_scaling"} {
		if k.has(key) {
			parameters := k.object(key).withDefaults(nil).values
			edit(parameters)
			k.values[key] = parameters
		}
	}
	return k
}

func parseRopeParameters(k keys, theta float64, headDim, maxPositions int) rope {
	refuseOthers(k, "rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings",
		"low_freq_factor", "high_freq_factor", "beta_fast", "beta_slow", "truncate",
		"attention_factor", "mscale", "mscale_all_dim", "partial_rotary_factor", "short_factor", "long_factor",
		// Published models have these too, and transformers does not read them.
		"attn_factor", "extrapolation_factor", "apply_yarn_scaling", "finetuned", "max_position_embeddings")
	kindKey := "rope_type"
	if !k.has(kindKey) && k.has("type") {
		kindKey = "type"
	}
	r := rope{kind: k.text(kindKey), theta: k.positiveOr("rope_theta", theta), factor: 1, gain: 1}
	r.parseFraction(k, headDim)
	switch r.kind {
	case "":
		if k.has("factor") {
			k.refuse(kindKey, "a factor needs linear, llama3 or yarn")
		}
		r.kind = "default"
	case "default", "dynamic": // dynamic scaling starts past max_position_embeddings, where the context ends
		r.kind = "default"
	case "linear":
		r.factor = k.positive("factor")
	case "llama3":
		r.factor, r.original = k.positive("factor"), k.countOr("original_max_position_embeddings", maxPositions)
		r.slowTurns, r.fastTurns = k.positive("low_freq_factor"), k.positive("high_freq_factor")
		if r.fastTurns < r.slowTurns {
			k.refuse("high_freq_factor", "want at least low_freq_factor")
		}
	case "yarn":
		r.parseYaRN(k, maxPositions)
	case "longrope":
		r.parseLongRope(k, maxPositions)
	case "proportional":
		r.factor = k.positiveOr("factor", 1)
	default:
		k.refuse(kindKey, "want default, linear, dynamic, llama3, yarn, longrope or proportional")
	}
	return r
}

func (r *rope) parseFraction(k keys, headDim int) {
	const key = "partial_rotary_factor"
	r.dim, r.fraction = headDim, k.positiveOr(key, 1)
	if r.fraction > 1 {
		k.refuse(key, "want at most 1")
		return
	}
	if r.kind == "proportional" {
		return
	}
	if r.dim = int(float64(headDim) * r.fraction); r.dim == 0 || r.dim%2 != 0 {
		k.refuse(key, "it leaves %d of a head's %d elements to rotate; want a positive even number", r.dim, headDim)
	}
}

func (r *rope) parseLongRope(k keys, maxPositions int) {
	factors := func(key string) (values []float64) {
		for _, item := range k.list(key) {
			if value, _ := item.(float64); value > 0 {
				values = append(values, value)
			}
		}
		if len(values) != r.dim/2 || len(values) != len(k.list(key)) {
			k.refuse(key, "want %d positive numbers", r.dim/2)
		}
		return values
	}
	r.short, r.long = factors("short_factor"), factors("long_factor")
	r.original = k.countOr("original_max_position_embeddings", maxPositions)
	if r.original == 1 {
		k.refuse("original_max_position_embeddings", "want at least 2")
	}
	if stretch := k.positiveOr("factor", float64(maxPositions)/float64(r.original)); stretch > 1 {
		r.gain = math.Sqrt(1 + math.Log(stretch)/math.Log(float64(r.original)))
	}
	r.gain = k.positiveOr("attention_factor", r.gain)
}

func (r *rope) parseYaRN(k keys, maxPositions int) {
	r.original = k.countOr("original_max_position_embeddings", maxPositions)
	r.factor = k.positiveOr("factor", float64(maxPositions)/float64(r.original))
	r.slowTurns, r.fastTurns = k.positiveOr("beta_slow", 1), k.positiveOr("beta_fast", 32)
	r.truncate = !k.has("truncate") || k.flag("truncate")
	if r.theta <= 1 {
		k.refuse("rope_theta", "YaRN needs a base above 1")
	}
	gain := func(mscale float64) float64 { return 0.1*mscale*math.Log(max(r.factor, 1)) + 1 }
	r.gain = gain(1)
	mscale, allDims := typed[float64](k, "mscale", "a number"), typed[float64](k, "mscale_all_dim", "a number")
	if mscale != 0 && allDims != 0 {
		r.gain = gain(k.positive("mscale")) / gain(k.positive("mscale_all_dim"))
	}
	r.gain = k.positiveOr("attention_factor", r.gain)
}

func refuseOthers(k keys, known ...string) {
	k.allowOnly("this RoPE setting is not supported", known...)
}

// reach is the context that YaRN stretches a model to. Qwen has users turn it on
// without raising max_position_embeddings.
func (r rope) reach() int {
	if r.kind != "yarn" {
		return 0
	}
	return int(min(float64(r.original)*r.factor, maxCount))
}

// String is the encoding's part of the fingerprint.
func (r rope) String() string {
	if r.dim == 0 {
		return "none"
	}
	s := fmt.Sprintf("%s theta=%g", r.kind, r.theta)
	if r.fraction != 1 {
		s += fmt.Sprintf(" fraction=%g", r.fraction)
	}
	if r.kind == "longrope" {
		return s + fmt.Sprintf(" original=%d gain=%g factors=%016x", r.original, float32(r.gain), xxh3.HashString(fmt.Sprint(r.short, r.long)))
	}
	if r.kind != "default" {
		s += fmt.Sprintf(" factor=%g", r.factor)
	}
	if r.original != 0 {
		s += fmt.Sprintf(" original=%d turns=%g..%g", r.original, r.slowTurns, r.fastTurns)
	}
	if r.kind == "yarn" {
		s += fmt.Sprintf(" truncate=%t gain=%g", r.truncate, float32(r.gain))
	}
	return s
}

// frequency is how far a pair of elements turns from one position to the next, in radians.
func (r rope) frequency(pair int) float64 {
	base := math.Pow(r.theta, -2*float64(pair)/float64(r.dim))
	slowed := 1.0
	switch r.kind {
	case "llama3":
		turns := float64(r.original) * base / (2 * math.Pi)
		slowed = 1 - ramp(turns, r.slowTurns, r.fastTurns)
	case "yarn":
		pairThatTurns := func(turns float64) float64 {
			return float64(r.dim) * math.Log(float64(r.original)/(turns*2*math.Pi)) / (2 * math.Log(r.theta))
		}
		first, last := pairThatTurns(r.fastTurns), pairThatTurns(r.slowTurns)
		if r.truncate {
			first, last = math.Floor(first), math.Ceil(last)
		}
		slowed = ramp(float64(pair), max(first, 0), min(last, float64(r.dim-1)))
	case "proportional":
		if pair >= int(r.fraction*float64(r.dim))/2 {
			return 0
		}
	}
	return slowed*base/r.factor + (1-slowed)*base
}

// ramp rises from 0 at low to 1 at high.
func ramp(x, low, high float64) float64 {
	if low == high {
		high += 0.001
	}
	return min(max((x-low)/(high-low), 0), 1)
}

// longOffset is the row of the table at which LongRoPE's long rows start. It is 0 for other encodings.
func (r rope) longOffset() int {
	if r.kind != "longrope" {
		return 0
	}
	return r.original
}

func (r rope) tableRows(positions int) int {
	if positions > r.longOffset() {
		return r.longOffset() + positions
	}
	return positions
}

// table is laid out as [backend.Attention] wants it.
func (r rope) table(positions int) []float32 {
	table := make([]float32, r.tableRows(positions)*r.dim)
	short := min(positions, r.longOffset()) * r.dim
	r.fill(table[:short], r.short)
	r.fill(table[short:], r.long)
	return table
}

// fill writes the rows of positions from 0 on, slowing each pair by its factor if there are any.
func (r rope) fill(table []float32, factors []float64) {
	half := r.dim / 2
	frequencies := make([]float32, half)
	for pair := range frequencies {
		frequency := r.frequency(pair)
		if factors != nil {
			frequency /= factors[pair]
		}
		frequencies[pair] = float32(frequency)
	}
	for position := range len(table) / r.dim {
		row := table[position*r.dim:]
		for pair, frequency := range frequencies {
			// The angle is rounded to float32, as it was in training.
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			row[pair], row[half+pair] = float32(r.gain*cos), float32(r.gain*sin)
		}
	}
}
