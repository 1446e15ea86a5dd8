package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/hf/text"
)

const (
	// meanReply is how many tokens there are to one in which EOS is the likeliest.
	meanReply = 128
	// decisiveBias forces a token, and its negative bans one. A smaller bias does nothing.
	decisiveBias = 100
)

// KV stands for the keys and values of a sequence: it is a hash of the tokens. The next token
// depends on nothing else, so wrong KV shows in the output as it does with a real model.
type KV uint64

// After returns the KV of the sequence with these tokens added.
func (kv KV) After(tokens ...int32) KV {
	for _, token := range tokens {
		kv = (kv ^ KV(token+1)) * 0x9e3779b97f4a7c15
		kv ^= kv >> 29
	}
	return kv
}

// Model ranks the tokens that may follow a sequence: EOS, and those that are letters and spaces.
type Model struct {
	*text.Model
	// Vocabulary is one more than the highest token id that a prompt may have.
	Vocabulary int

	context int
	words   []int32 // ascending
	eos     int32
}

// LoadModel reads a model's folder. It needs no weights.
func LoadModel(dir string) (*Model, error) {
	files, err := text.ReadFiles(dir)
	if err != nil {
		return nil, err
	}
	loaded, err := text.Load(files)
	if err != nil {
		return nil, err
	}
	var config struct {
		Vocabulary int `json:"vocab_size"`
		Context    int `json:"max_position_embeddings"`
	}
	data, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("config.json in %s: %w", dir, err)
	}
	m := &Model{Model: loaded, Vocabulary: max(config.Vocabulary, loaded.Tokenizer.Size()), context: cmp.Or(config.Context, 4096)}
	for id := range int32(m.Tokenizer.Size()) {
		if m.isWord(id) {
			m.words = append(m.words, id)
		}
	}
	if len(m.words) == 0 || len(m.Generation.EOS) == 0 {
		return nil, fmt.Errorf("the model in %s needs an EOS token and tokens that are letters", dir)
	}
	m.eos = m.Generation.EOS[0]
	return m, nil
}

func (m *Model) isWord(id int32) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ "
	piece := string(m.Tokenizer.Bytes(id))
	return piece != "" && strings.Trim(piece, plain) == "" && !m.Tokenizer.IsSpecial(id)
}

// Start is the KV of an empty sequence. The adapter is empty for the base model.
func (m *Model) Start(adapter string) KV { return KV(xxh3.HashString(adapter)) }

// Greedy returns the next n tokens at temperature 0. It goes on past EOS.
func (m *Model) Greedy(adapter string, prompt []int32, n int) []int32 {
	kv := m.Start(adapter).After(prompt...)
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = m.ranked(kv, 0)
		kv = kv.After(tokens[i])
	}
	return tokens
}

// Top returns the k likeliest tokens, likeliest first.
func (m *Model) Top(kv KV, k int) []int32 {
	tokens := make([]int32, min(k, len(m.words)))
	for rank := range tokens {
		tokens[rank] = m.ranked(kv, rank)
	}
	return tokens
}

// order says how the tokens are ranked after kv: the words follow each other from one of them on,
// behind so many other tokens, which can only be EOS.
func (m *Model) order(kv KV) (firstWord, behind int) {
	if kv%meanReply == 0 {
		behind = 1
	}
	return int(kv / meanReply % KV(len(m.words))), behind
}

func (m *Model) ranked(kv KV, rank int) int32 {
	first, behind := m.order(kv)
	if rank < behind {
		return m.eos
	}
	return m.words[(first+rank-behind)%len(m.words)]
}

// Rank is 0 for the likeliest token. Those that are never generated share the last rank.
func (m *Model) Rank(kv KV, token int32) int {
	first, behind := m.order(kv)
	if index, found := slices.BinarySearch(m.words, token); found {
		return behind + (index-first+len(m.words))%len(m.words)
	}
	if token == m.eos && behind > 0 {
		return 0
	}
	return len(m.words) + 1
}

// Logprob is a token's log probability after kv. It falls with the rank, differs from one
// position to the next, and is exact in float32.
func (m *Model) Logprob(kv KV, token int32) float64 {
	likeliest := 0.25 + float64(kv>>56)/512
	return float64(float32(-likeliest - 2*math.Log2(float64(1+m.Rank(kv, token)))))
}

// Sampling says how a request's tokens are chosen, and which of them end it.
type Sampling struct {
	// Random draws from the TopK likeliest tokens, or from all if that is not positive.
	Random bool
	Seed   uint64
	TopK   int
	// Until MinTokens have been generated, EOS and the StopIDs are banned.
	MinTokens int
	// IgnoreEOS lets EOS be generated without ending the request.
	IgnoreEOS bool
	StopIDs   []int32
	// Bias forces a token from 100 up, and bans it from -100 down.
	Bias map[int32]float64
	// Allowed, unless empty, has the only tokens that may be generated.
	Allowed []int32
	// Script, unless nil, is the output, which EOS follows. It stands in for a grammar.
	Script []int32
}

// sample chooses the token that follows kv, when so many have been generated.
func (m *Model) sample(kv KV, generated int, s *Sampling) int32 {
	if generated < len(s.Script) {
		return s.Script[generated]
	}
	if s.Script != nil {
		return m.eos
	}
	banned := func(token int32) bool {
		early := generated < s.MinTokens && (m.isEOS(token) || slices.Contains(s.StopIDs, token))
		return early || s.Bias[token] <= -decisiveBias
	}
	if token := s.forced(); token >= 0 && !banned(token) {
		return token
	}
	rank := s.draw(kv)
	if len(s.Allowed) > 0 {
		return s.Allowed[(kv+KV(rank))%KV(len(s.Allowed))]
	}
	for last := rank + len(m.words); rank < last && banned(m.ranked(kv, rank)); {
		rank++
	}
	return m.ranked(kv, rank)
}

// forced returns the lowest token with a decisive bias, or -1.
func (s *Sampling) forced() int32 {
	lowest := int32(-1)
	for token, bias := range s.Bias {
		if bias >= decisiveBias && (lowest < 0 || token < lowest) {
			lowest = token
		}
	}
	return lowest
}

// draw returns a rank. Each is half as likely as the one before.
func (s *Sampling) draw(kv KV) int {
	if !s.Random {
		return 0
	}
	rank := bits.LeadingZeros64(uint64((kv ^ KV(s.Seed)).After(0, 0)))
	if s.TopK > 0 {
		return rank % s.TopK
	}
	return rank
}

func (m *Model) isEOS(token int32) bool { return slices.Contains(m.Generation.EOS, token) }

func (m *Model) stops(token int32, s *Sampling) bool {
	return slices.Contains(s.StopIDs, token) || !s.IgnoreEOS && m.isEOS(token)
}
