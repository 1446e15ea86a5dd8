package grammar

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/text"
)

// benchVocabulary is that of the folder in TEXT_MODEL, or else 150,000 random tokens of
// which one in twenty has punctuation that matters to JSON.
func benchVocabulary(b *testing.B) *Vocabulary {
	if dir := os.Getenv("TEXT_MODEL"); dir != "" {
		files, err := text.ReadFiles(dir)
		if err != nil {
			b.Fatal(err)
		}
		m, err := text.Load(files)
		if err != nil {
			b.Fatal(err)
		}
		return NewVocabulary(m.Tokenizer, m.Tokenizer.Size(), m.Generation.EOS)
	}
	tokens, rng := testTokens(), rand.New(rand.NewPCG(1, 1))
	for len(tokens) < 150_000 {
		alphabet := []rune("etaoinshrdlucmfwypvbgk ETAOIéд你好")
		if len(tokens)%20 == 0 {
			alphabet = []rune("\"\\\n{}[]:,. a1")
		}
		var token strings.Builder
		for range 2 + rng.IntN(6) {
			token.WriteRune(alphabet[rng.IntN(len(alphabet))])
		}
		tokens = append(tokens, token.String())
	}
	return NewVocabulary(tokens, len(tokens), []int32{endToken})
}

// spellGreedily returns a reply as the longest token at each place.
func spellGreedily(v *Vocabulary, reply string) (ids []int32) {
	for reply != "" {
		best := v.endTokens[0]
		for id := int32(0); v.has(id); id++ {
			if text := v.bytes(id); len(text) > len(v.bytes(best)) && strings.HasPrefix(reply, string(text)) {
				best = id
			}
		}
		ids, reply = append(ids, best), reply[len(v.bytes(best)):]
	}
	return ids
}

// BenchmarkMask times what a grammar costs for each token: the mask, the
// engine's copy of it, and the advance. Cold is a grammar's first request, with its compilation.
func BenchmarkMask(b *testing.B) {
	const reply = `{"name": "Ada Lovelace", "age": 36, "bio": "She wrote the first program for the engine, in her notes.", "tags": ["maths", "poetry"]}`
	schema := func(bio string) string {
		return `{"properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0}, "bio": ` + bio + `, "tags": {"items": {"type": "string"}}}}`
	}
	vocab := benchVocabulary(b)
	buffer := make([]uint32, len(vocab.ordinary))
	ready := make(chan struct{}, 1)
	const prose = "Ada Lovelace wrote the first program for the engine, in the notes to a paper that she had translated. I will look her up."
	answer := func(schema string) Spec { return Spec{Answer: []byte(schema)} }
	call := Seq(Text("<tool_call>"), Arguments([]byte(schema(`{"type": "string"}`)), tagged))
	for _, c := range []struct {
		name  string
		spec  Spec
		reply string
	}{
		{"json_object", answer(AnyObject), reply},
		{"schema", answer(schema(`{"type": "string"}`)), reply},
		{"maxLength", answer(schema(`{"maxLength": 500}`)), reply},
		{"pattern", answer(schema(`{"pattern": "^[A-Z].{0,200}$"}`)), reply},
		{"set", answer(`{"items": {"type": "string"}, "uniqueItems": true}`), `["maths", "poetry", "machines", "music", "mathematical notes"]`},
		{"free_text", Spec{Reply: List(Free(Text("<tool_call>")), call)}, prose},
		{"raw_string", Spec{Reply: call}, "<tool_call><p=bio>" + prose + "</p>"},
	} {
		spec, ids := c.spec, spellGreedily(vocab, c.reply)
		grammar := mustMatcher(b, NewCompiler(vocab), spec).grammar
		follow := func(b *testing.B, g *compiled) {
			m := newMatcher(g)
			defer m.Close()
			for i := range ids {
				m.Ask(ids[max(i-1, 0):i], nil, ready)
				sets, complete, err := m.Answer()
				for ; !complete; sets, complete, err = m.Answer() {
					<-ready
				}
				if err != nil {
					b.Fatal(err)
				}
				copy(buffer, sets[0])
			}
		}
		run := func(name string, g func() *compiled) {
			b.Run(c.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					follow(b, g())
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(ids)), "µs/token")
			})
		}
		follow(b, grammar)
		run("warm", func() *compiled { return grammar })
		run("cold", func() *compiled { return mustMatcher(b, NewCompiler(vocab), spec).grammar })
	}
}

// BenchmarkCompile times the check that a router makes of each request's schema.
func BenchmarkCompile(b *testing.B) {
	schemas := testSchemas(b)
	for _, name := range []string{"pydantic/Person", "pydantic/Strings", "zod/Strings"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := (Spec{Answer: schemas[name]}).Encode(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkCompileTools times that check for an agent's 20 strict tools of 5 parameters each.
func BenchmarkCompileTools(b *testing.B) {
	var calls []*Rule
	for i := range 20 {
		schema := fmt.Appendf(nil, `{"type": "object", "required": ["path", "text"], "properties": {
			"path": {"type": "string", "description": "Tool %d: %s"}, "text": {"type": "string"}, "line": {"type": "integer", "minimum": 1},
			"mode": {"enum": ["read", "write"]}, "tags": {"type": "array", "items": {"type": "string"}}}}`, i, strings.Repeat("word ", 40))
		calls = append(calls, Seq(Text(fmt.Sprint("tool", i)), Arguments(schema, tagged)))
	}
	spec := Spec{Reply: List(Free(callOpen), Seq(callOpen, Choice(calls...)))}
	var checker Checker
	for name, encode := range map[string]func(Spec) ([]byte, error){"first": Spec.Encode, "again": checker.Encode} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := encode(spec); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
