package backend

// Batch is the input of one step: the new tokens of several sequences, end to end.
type Batch struct {
	// Tokens holds token ids, or values made by [Pending].
	Tokens    []int32
	Sequences []Sequence
	// LogitRows are the indexes in Tokens whose logits are sampled, ascending.
	LogitRows []int32
	// Observer, unless nil, follows the step layer by layer.
	Observer Observer
}

// Pending stands in [Batch.Tokens] for the token that the previous step samples at
// the given logit row. It is negative, and its own inverse.
func Pending(logitRow int32) int32 { return ^logitRow }

// Sequence is one request's run of rows in a batch.
type Sequence struct {
	// Start is the position of the first new token, and Len the number of new tokens.
	Start, Len int
	// Pages has a page table for each layer group: position p is in page
	// Pages[group][p / pageSize]. Entries wholly behind the window are never read.
	Pages [][]int32
	// RopeOffset is added to a position to find its row in [Attention.Rope].
	RopeOffset int
	// State is used by recurrent layers alone.
	State State
}

// Observer follows a step.
type Observer interface {
	// LayerWritten reports that a layer's K and V for the batch can be read from the
	// pool. It is called in layer order, from any goroutine, and must not block.
	// Returning false lets the device skip the rest of the step.
	LayerWritten(group, layer int) (proceed bool)
}

// MaxTopLogprobs bounds [SampleRow.TopLogprobs].
const MaxTopLogprobs = 20

// SampleRow says how to turn one row of logits into a token. In order: Adjust,
// Allowed, Temperature, TopK, TopP, MinP, and the draw. A cut keeps every token
// that ties with the last one kept.
type SampleRow struct {
	// Adjust names each token at most once.
	Adjust []Adjustment
	// Allowed, unless nil, has bit t%32 of word t/32 set for each token t that may be chosen.
	Allowed []uint32
	// Temperature 0 takes the highest logit, and of equals the lowest id.
	Temperature float32
	TopK        int     // 0 keeps all
	TopP        float32 // 1 keeps all
	MinP        float32 // 0 keeps all
	// Draw, in [0, 1), picks from the kept tokens laid end to end in id order.
	Draw float64

	// Forced makes Token the result in place of a draw, to score a prompt.
	Forced bool
	Token  int32

	// Logprobs asks for the log-softmax of the unadjusted logits at the chosen token
	// and at the TopLogprobs highest.
	Logprobs    bool
	TopLogprobs int
}

// Adjustment changes one token's logit: it is divided by Repetition when positive and
// multiplied by it otherwise, and then Add, which may be -Inf, is added.
type Adjustment struct {
	Token      int32
	Repetition float32
	Add        float32
}

// Sampled is the result for one logit row.
type Sampled struct {
	TokenLogprob
	// Top is in descending order, and of equals the lowest id first.
	Top []TokenLogprob
}

// TokenLogprob is a token and, where asked for, its log probability.
type TokenLogprob struct {
	Token   int32
	Logprob float32
}
