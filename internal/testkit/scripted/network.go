package scripted

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
)

const (
	headSize = 64
	// slowDim is the dimension of a head that RoPE turns the least. With ropeTheta, it hardly moves.
	slowDim   = headSize/2 - 1
	ropeTheta = 1e9
)

// network is a Llama of one layer. Its hidden state is four one-hot vectors, side by side:
//
//   - cue: the reply that this token is the cue of, from the embedding;
//   - token: this token, from the embedding;
//   - reply: the best cue so far, which attention finds;
//   - step: the place in the script, which the MLP works out from the token and the reply.
//
// The head turns a step into the next piece. With no step, it gives the reply's first piece.
type network struct {
	vocabulary, hidden, end int
	tensors                 map[string]matrix
}

type matrix struct {
	shape  []int
	values []float32
}

func (m matrix) set(row, column int, value float64) {
	m.values[row*m.shape[1]+column] = float32(value)
}

func (m Model) network() network {
	vocabulary := m.vocabulary()
	id := func(token string) int { return slices.Index(vocabulary, token) }
	// Only tokens beyond the bytes can be pieces, so the bytes share one dimension.
	tokenIndex := func(id int) int { return max(0, id-255) }
	steps := 0
	for _, reply := range m.Replies {
		steps += len(reply.Pieces)
	}
	const cueAt = 0
	tokenAt := cueAt + len(m.Replies)
	replyAt := tokenAt + tokenIndex(len(vocabulary))
	stepAt := replyAt + len(m.Replies)
	hidden := (stepAt + steps + headSize - 1) / headSize * headSize

	n := network{vocabulary: len(vocabulary), hidden: hidden, end: id(endToken), tensors: map[string]matrix{}}
	const layer = "model.layers.0."
	embedding, head := n.add("model.embed_tokens", len(vocabulary), hidden), n.add("lm_head", len(vocabulary), hidden)
	query, key := n.add(layer+"self_attn.q_proj", headSize, hidden), n.add(layer+"self_attn.k_proj", headSize, hidden)
	value, output := n.add(layer+"self_attn.v_proj", headSize, hidden), n.add(layer+"self_attn.o_proj", hidden, headSize)
	gate, up := n.add(layer+"mlp.gate_proj", hidden, hidden), n.add(layer+"mlp.up_proj", hidden, hidden)
	down := n.add(layer+"mlp.down_proj", hidden, hidden)
	for _, norm := range []string{layer + "input_layernorm", layer + "post_attention_layernorm", "model.norm"} {
		n.tensors[norm+".weight"] = matrix{[]int{hidden}, slices.Repeat([]float32{1}, hidden)}
	}

	for token, text := range vocabulary {
		cue := max(0, slices.IndexFunc(m.Replies, func(r Reply) bool { return r.Cue == text }))
		embedding.set(token, cueAt+cue, 1)
		embedding.set(token, tokenAt+tokenIndex(token), 1)
	}

	// These undo the norms, before which the state has two, three and up to four ones.
	unit := func(ones float64) float64 { return math.Sqrt(ones / float64(hidden)) }
	// A lead of margin leaves the runner-up no chance in a softmax, even at temperature 2.
	const margin = 60
	step := 0
	for r, reply := range m.Replies {
		query.set(slowDim, cueAt+r, math.Sqrt(headSize)*unit(2))
		key.set(slowDim, cueAt+r, margin*float64(r)*unit(2))
		value.set(r, cueAt+r, unit(2))
		output.set(replyAt+r, r, 1)
		head.set(id(reply.Pieces[0]), replyAt+r, margin*unit(4))

		next := slices.Concat(reply.Pieces[1:], []string{endToken})
		for i, piece := range reply.Pieces {
			gate.set(step, tokenAt+tokenIndex(id(piece)), margin*unit(3))
			up.set(step, replyAt+r, unit(3))
			down.set(stepAt+step, step, 1.0/margin)
			head.set(id(next[i]), stepAt+step, 2*margin*unit(4))
			step++
		}
	}
	return n
}

func (n network) add(name string, rows, columns int) matrix {
	m := matrix{[]int{rows, columns}, make([]float32, rows*columns)}
	n.tensors[name+".weight"] = m
	return m
}

func (n network) config() object {
	return object{
		"model_type": "llama", "vocab_size": n.vocabulary, "eos_token_id": n.end, "max_position_embeddings": 16384,
		"hidden_size": n.hidden, "intermediate_size": n.hidden, "num_hidden_layers": 1,
		"num_attention_heads": 1, "head_dim": headSize, "rope_theta": ropeTheta,
	}
}

func (n network) safetensors() []byte {
	header := object{}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(n.tensors)) {
		start := len(data)
		data, _ = binary.Append(data, binary.LittleEndian, n.tensors[name].values) // A float has a fixed size.
		header[name] = object{"dtype": "F32", "shape": n.tensors[name].shape, "data_offsets": []int{start, len(data)}}
	}
	text := encode(header)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
}
