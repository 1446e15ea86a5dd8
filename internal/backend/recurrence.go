package backend

// Recurrence describes one recurrent layer. Each value head has a state S of [KeyDim, ValueDim],
// which is zero before the first token. A token with the query q, key k and value v does:
//
//	step = softplus(a + StepBias), cut to [MinStep, MaxStep]
//	S    = exp(-exp(LogDecay) × step) × S
//	S   += k × uᵀ
//	out  = Sᵀ × q
//
// The [Rule] says what u is. q, k and v have been through the convolution and SiLU.
//
// The operands of [Ops.Recur] have these columns:
//
//	inputs: for each key head its q, its k, the v of its value heads, and their gates z. Split ByGroups.
//	rates:  a for each value head, and under the delta rule then b for each. Split Whole.
//	dst:    [ValueHeads, ValueDim]
type Recurrence struct {
	Rule Rule
	// Conv is the causal convolution: [ConvWidth, channels], with the token's own tap last. The
	// channels are the columns of inputs without the gates. ConvBias may be nil.
	Conv, ConvBias Vector
	// LogDecay, StepBias and Skip have a value for each value head. Only Mamba2 has Skip.
	LogDecay, StepBias, Skip Vector
	// MaxStep 0 is no limit.
	MinStep, MaxStep float32
	// Norm has a weight for each column of dst.
	Norm Norm

	Pool StatePool
	// Layer counts within the pool.
	Layer int
}

// Rule is a kind of recurrence.
type Rule uint8

// The rules.
const (
	// GatedDelta divides q and k by sqrt(their sum of squares + 1e-6), and q by sqrt(KeyDim) too.
	// u is sigmoid(b) × (v - Sᵀ × k). dst is Norm(out) × SiLU(z), normalized by value head.
	GatedDelta Rule = iota
	// Mamba2 calls q, k and v C, B and x, and a key head a group. u is step × v.
	// dst is Norm((out + Skip × v) × SiLU(z)), normalized over the value heads of each key head.
	Mamba2
)

// ScanBlock is the number of positions that a scan takes at once, as products of small matrices.
// Blocks start at multiples of it, wherever a chunk does, so bits do not depend on chunking.
const ScanBlock = 16

// BlockStart is the first position of the block that holds position.
func BlockStart(position int) int { return position / ScanBlock * ScanBlock }

// StateLayout is the shape of a model's recurrent state. The zero value is no state.
type StateLayout struct {
	Layers int
	// KeyHeads divides ValueHeads, and neighbouring value heads share a key head.
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	ConvWidth            int
}

// Values is the number of v that go with one key head.
func (l StateLayout) Values() int { return l.ValueHeads / l.KeyHeads * l.ValueDim }

// Channels is the number of q, k and v that go with one key head.
func (l StateLayout) Channels() int { return 2*l.KeyDim + l.Values() }

// HeadBytes is one key head's part of a slot in one layer. In an order that is the device's own, it has:
//
//   - S before the first token of a block, in float32
//   - k, u and a decay for each of its tokens, in float32
//   - the convolution's inputs for those tokens and for the ConvWidth-1 before, with room for float32
func (l StateLayout) HeadBytes() int {
	state := l.KeyDim * l.Values()
	block := ScanBlock * (l.KeyDim + l.Values() + l.ValueHeads/l.KeyHeads)
	history := (l.ConvWidth - 1 + ScanBlock) * l.Channels()
	const line = 64
	return (4*(state+block+history) + line - 1) / line * line
}

// SlotBytes is the size of one slot in one layer. It holds the key heads one after another.
func (l StateLayout) SlotBytes() int { return l.KeyHeads * l.HeadBytes() }

// StatePool holds recurrent state, in slots. A new slot may hold any bits. Export and Import
// are those of [KVPool], with slots for pages.
type StatePool interface {
	Layout() StateLayout
	Export(layer int, slots []int32, move func(regions [][]byte) error) error
	Import(layer int, slots []int32, move func(regions [][]byte) error) error
}

// State says where a sequence's recurrent state is during one step.
//
// A slot holds S at the start of one block, its base, and the tokens computed since. A step leaves the
// base at BlockStart(Start + Len - 1). The next may start anywhere from there to Start + Len, so
// tokens of the last block are taken back at no cost.
type State struct {
	// Slot is the sequence's own, which the step changes.
	Slot int32
	// From is the slot that the step starts from: Slot, or a snapshot, which is only read and needs
	// Base == Start. It is ignored if Start is 0.
	From int32
	// Base is that of From. Base <= Start <= Base + ScanBlock.
	Base int
	// Snapshots are to be taken on the way, in rising order. Nothing else in the step names their slots.
	Snapshots []Snapshot
}

// Snapshot is a slot that gets the state before Position, which becomes its base.
// Position is a multiple of ScanBlock, with 0 < Position and Base <= Position < Start + Len.
type Snapshot struct {
	Position int
	Slot     int32
}
