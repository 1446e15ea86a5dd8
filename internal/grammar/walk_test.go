package grammar

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// The first ids of a test vocabulary. The 256 bytes follow.
const (
	endToken int32 = iota
	padToken
	thinkToken
	answerToken
	callToken
	firstByte
)

type tokenList []string

func (l tokenList) IsSpecial(id int32) bool { return id <= padToken }

func (l tokenList) Bytes(id int32) []byte {
	if int(id) >= len(l) {
		return nil
	}
	return []byte(l[id])
}

// testTokens has tokens that cross every kind of boundary: of values, escapes and characters.
func testTokens() tokenList {
	tokens := tokenList{"<end>", "<pad>", "<think>", "</think>", "<call>"}
	for b := range 256 {
		tokens = append(tokens, string([]byte{byte(b)}))
	}
	return append(tokens, `{"`, `":`, `": "`, `","`, `", "`, `"}`, `"]`, `}]`, `},`, `[]`, `""`, `a"`, `\"`, `\u`, `\ud83d`, `\ude42`,
		"\n  ", "    ", "true", "null", "name", "ab", "ab", "abc", " the", "a", "00", "12", "999", ".5", "e-", "-0", "é", "é\xe4", "你好",
		"\xbd\xa0", "🙂", "\xf0\x9f", "://", strings.Repeat("x", maxPlainChars), strings.Repeat("x", maxPlainChars+1))
}

func newTestCompiler() *Compiler {
	tokens := testTokens()
	return NewCompiler(NewVocabulary(tokens, len(tokens)+9, []int32{endToken}))
}

func mustMatcher(t testing.TB, c *Compiler, spec Spec) *Matcher {
	t.Helper()
	data, err := spec.Encode()
	if err != nil {
		t.Fatalf("%.200s: %v", spec.Answer, err)
	}
	m, _, err := c.Compile(t.Context(), data, nil)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// Allowed waits for the next mask, which is empty after an error.
func (m *Matcher) Allowed() []uint32 {
	if m.Follow(context.Background(), nil) != nil {
		return []uint32{}
	}
	sets, _, _ := m.Answer()
	return sets[0]
}

// Advance appends a token, and leaves the matcher as it was if that does not fit.
func (m *Matcher) Advance(token int32) error {
	m.grammar.mu.Lock()
	defer m.grammar.mu.Unlock()
	found, known := m.grammar.recall(m.about(token))
	if !known {
		found.state, _ = m.grammar.next(m.about(token), func() error { return nil })
	}
	if found.state == nil {
		return errMisfit
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.position, m.sets = m.then(found.state), nil
	return nil
}

// testSchemas returns what Pydantic and Zod emit, and some written by hand.
func testSchemas(t testing.TB) map[string]json.RawMessage {
	all := map[string]json.RawMessage{}
	for _, name := range []string{"pydantic", "zod", "written"} {
		var schemas map[string]json.RawMessage
		data, _ := os.ReadFile(filepath.Join("testdata", name+".json"))
		if err := json.Unmarshal(data, &schemas); err != nil {
			t.Fatal(err)
		}
		for title, schema := range schemas {
			all[name+"/"+title] = schema
		}
	}
	return all
}

func members(mask bitset) (ids []int32) {
	for id := range int32(32 * len(mask)) {
		if mask.has(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// pick samples an allowed token, with a liking for punctuation so that a reply gets to an end.
func pick(m *Matcher, rng *rand.Rand) int32 {
	allowed := members(m.Allowed())
	id := allowed[rng.IntN(len(allowed))]
	if rng.IntN(3) == 0 {
		closers := slices.DeleteFunc(allowed, func(id int32) bool {
			return !bytes.ContainsAny(m.grammar.vocab.bytes(id), `"]},@.`) && (id < thinkToken || id > callToken)
		})
		if len(closers) > 0 {
			id = closers[rng.IntN(len(closers))]
		}
	}
	return id
}

// walk returns a random reply, or nothing for one that is still going on after limit tokens.
func walk(t testing.TB, m *Matcher, rng *rand.Rand, limit int) (ids []int32, text []byte) {
	vocab := m.grammar.vocab
	for len(ids) < limit {
		if len(m.Allowed()) == 0 {
			t.Fatalf("after %q: %v", text, m.Err())
		}
		id := pick(m, rng)
		if err := m.Advance(id); err != nil {
			t.Fatalf("after %q, token %d was allowed: %v", text, id, err)
		}
		if ids, text = append(ids, id), append(text, vocab.bytes(id)...); id == endToken {
			return ids, text
		}
	}
	return nil, nil
}

// replies returns n random replies that ended.
func replies(t *testing.T, c *Compiler, schema json.RawMessage, n int) (texts []string) {
	m, rng := mustMatcher(t, c, Spec{Answer: schema}), rand.New(rand.NewPCG(1, 2))
	for tries := 0; len(texts) < n; tries++ {
		if tries > 4*n {
			t.Fatalf("only %d of %d replies ended", len(texts), tries)
		}
		if ids, text := walk(t, newMatcher(m.grammar), rng, 3000); ids != nil {
			if !json.Valid(text) || !utf8.Valid(text) {
				t.Fatalf("not JSON: %q", text)
			}
			texts = append(texts, string(text))
		}
	}
	return texts
}

func TestRandomRepliesEndAsJSON(t *testing.T) {
	c := newTestCompiler()
	for name, schema := range testSchemas(t) {
		t.Run(name, func(t *testing.T) { replies(t, c, schema, 5) })
	}
}

// checkMaskAgainstEachToken fails unless the next mask is the tokens that fit. With a set it
// may lack those that reach from one item into the next.
func checkMaskAgainstEachToken(t *testing.T, m *Matcher, name string) {
	t.Helper()
	mask := bitset(m.Allowed())
	for id := range int32(32 * len(mask)) {
		fork := Matcher{grammar: m.grammar, position: m.position}
		fits := fork.Advance(id) == nil
		if excused := fits && m.grammar.hasSets && bytes.Contains(m.grammar.vocab.bytes(id), []byte(",")); fits != mask.has(id) && !excused {
			t.Fatalf("%s: token %d fits: %v, but the mask says otherwise", name, id, fits)
		}
	}
}

// A matcher on another worker, with nothing remembered, has the same masks; and each mask
// is exactly the tokens that Advance takes.
func TestMasksDependOnTheTokensAlone(t *testing.T) {
	schemas := testSchemas(t)
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		if testing.Short() && !strings.HasPrefix(name, "written") {
			continue
		}
		spec := Spec{Answer: schemas[name]}
		first := mustMatcher(t, newTestCompiler(), spec)
		ids, _ := walk(t, newMatcher(first.grammar), rand.New(rand.NewPCG(3, 4)), 3000)
		second := mustMatcher(t, newTestCompiler(), spec)
		for i, id := range ids {
			checkMaskAgainstEachToken(t, second, name)
			if i%7 == 0 {
				second.grammar.mu.Lock()
				second.grammar.machine.Reset()
				second.grammar.mu.Unlock()
			}
			if !slices.Equal(first.Allowed(), second.Allowed()) {
				t.Fatalf("%s, token %d: allows %v and %v", name, i, members(first.Allowed()), members(second.Allowed()))
			}
			if first.Advance(id) != nil || second.Advance(id) != nil {
				t.Fatalf("%s: token %d is refused the second time", name, i)
			}
		}
	}
}

// FuzzSchema checks that a schema is either refused or never leads to a dead end.
func FuzzSchema(f *testing.F) {
	for name, schema := range testSchemas(f) {
		if strings.HasPrefix(name, "written") || strings.HasSuffix(name, "Containers") {
			f.Add([]byte(schema))
		}
	}
	c := newTestCompiler()
	f.Fuzz(func(t *testing.T, schema []byte) {
		if _, err := (Spec{Answer: schema}).Encode(); err != nil {
			return
		}
		m := mustMatcher(t, c, Spec{Answer: schema})
		if ids, text := walk(t, m, rand.New(rand.NewPCG(5, 6)), 200); ids != nil && !json.Valid(text) {
			t.Errorf("not JSON: %q", text)
		}
	})
}
