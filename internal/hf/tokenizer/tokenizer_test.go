package tokenizer

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
)

// encoding is a text and what Hugging Face's tokenizers made of it.
type encoding struct {
	Text    string
	Special bool // special tokens were added when encoding, and skipped when decoding
	IDs     []int32
	Decoded *string // nil if it is Text
}

type family struct {
	Name, Base string
	Patch      map[string]any
	Cases      []encoding
}

func readJSON[T any](t testing.TB, name string) (v T) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + ".json")
	if err == nil {
		err = json.Unmarshal(data, &v)
	}
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// patched returns a base file with some keys replaced, at the top or in its model.
func patched(t testing.TB, base string, patch map[string]any) []byte {
	file := readJSON[map[string]any](t, base)
	for key, value := range patch {
		if key == "model" {
			maps.Copy(file[key].(map[string]any), value.(map[string]any))
		} else {
			file[key] = value
		}
	}
	data, err := json.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func mustLoad(t testing.TB, data []byte) *Tokenizer {
	t.Helper()
	tok, err := Load(data)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func loadFamilies(t testing.TB) map[string]*Tokenizer {
	all := map[string]*Tokenizer{}
	for _, f := range readJSON[[]family](t, "families") {
		all[f.Name] = mustLoad(t, patched(t, f.Base, f.Patch))
	}
	return all
}

func checkEncodings(t *testing.T, tok *Tokenizer, cases []encoding) {
	for _, c := range cases {
		if got := tok.Encode(c.Text, c.Special); !slices.Equal(got, c.IDs) {
			t.Errorf("Encode(%+q)\n got %v\nwant %v", c.Text, got, c.IDs)
		}
		want := c.Text
		if c.Decoded != nil {
			want = *c.Decoded
		}
		if got := tok.Decode(c.IDs, c.Special); got != want {
			t.Errorf("Decode(%v)\n got %+q\nwant %+q", c.IDs, got, want)
		}
	}
}

func TestEqualsReferenceFromSeveralGoroutines(t *testing.T) {
	for _, f := range readJSON[[]family](t, "families") {
		t.Run(f.Name, func(t *testing.T) {
			tok := mustLoad(t, patched(t, f.Base, f.Patch))
			var wg sync.WaitGroup
			for cases := range slices.Chunk(f.Cases, 15) {
				wg.Go(func() { checkEncodings(t, tok, cases) })
			}
			wg.Wait()
		})
	}
}

func TestStreamGivesWholeCharactersOfBrokenText(t *testing.T) {
	tok := mustLoad(t, patched(t, "bytes", nil))
	for _, c := range readJSON[[]encoding](t, "broken") {
		stream := tok.NewStream(nil, false)
		var text []byte
		for _, id := range c.IDs {
			if text = stream.Append(text, id); !utf8.Valid(text) {
				t.Fatalf("%v: gave out part of a character: %q", c.IDs, text)
			}
		}
		if got := string(stream.Flush(text)); got != *c.Decoded {
			t.Errorf("%v: got %+q, want %+q", c.IDs, got, *c.Decoded)
		}
	}
}

func TestStreamKeepsTheSpaceAfterAPrompt(t *testing.T) {
	tok := loadFamilies(t)["mistral"]
	for prompt, want := range map[string]string{"the": " fox", "": "fox"} {
		stream := tok.NewStream(tok.Encode(prompt, true), true)
		var got []byte
		for _, id := range tok.Encode(" fox", false) {
			got = stream.Append(got, id)
		}
		if string(got) != want {
			t.Errorf("after %q: got %q, want %q", prompt, got, want)
		}
	}
}

func TestStreamDoesNotAllocate(t *testing.T) {
	tok := loadFamilies(t)["qwen"]
	ids, stream, buffer := tok.Encode("plain, and 🙂 in pieces", false), tok.NewStream(nil, true), make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() {
		for _, id := range ids {
			buffer = stream.Append(buffer[:0], id)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// A quadratic step would take minutes on each of these, and so meet the test's timeout.
func TestLongRunsEncode(t *testing.T) {
	size := 1 << 18
	if testing.Short() {
		size = 1 << 10
	}
	families := loadFamilies(t)
	for _, name := range []string{"smollm2", "llama3", "gemma3"} {
		for _, unit := range []string{"e", " ", " \n", "1", "<|im_", "\u0301"} {
			text := strings.Repeat(unit, size/len(unit))
			if tok := families[name]; tok.Decode(tok.Encode(text, false), false) != text {
				t.Errorf("%s: a run of %q does not come back", name, unit)
			}
		}
	}
}

func TestRefusesWhatItCannotFollow(t *testing.T) {
	for patch, want := range map[string]string{
		`{"model": {"type": "Unigram", "vocab": [["a", 0]]}}`:                                     `model.type "Unigram"`,
		`{"model": {"dropout": 0.1}}`:                                                             "model.dropout",
		`{"model": {"end_of_word_suffix": "</w>"}}`:                                               "model.end_of_word_suffix",
		`{"model": {"unk_token": "?!?"}}`:                                                         "model.unk_token",
		`{"model": {"merges": ["a b c"]}}`:                                                        "model.merges",
		`{"model": {"merges": [["a", "nothing"]]}}`:                                               "model.merges[0]",
		`{"model": {"vocab": {"a": 0, "b": 0}}}`:                                                  "two tokens have id 0",
		`{"model": {"vocab": {"a": 2000000000}}}`:                                                 "model.vocab",
		`{"added_tokens": [{"id": 2000000000, "content": "<x>"}]}`:                                "added_tokens",
		`{"normalizer": {"type": "Precompiled"}}`:                                                 `normalizer.type "Precompiled"`,
		`{"pre_tokenizer": {"type": "Whitespace"}}`:                                               `pre_tokenizer.type "Whitespace"`,
		`{"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}}`: "pre_tokenizer.pattern",
		`{"post_processor": {"type": "RobertaProcessing"}}`:                                       "RobertaProcessing",
		`{"decoder": {"type": "WordPiece"}}`:                                                      "WordPiece",
		`{"decoder": null}`:                                                                       "decoder",
	} {
		var keys map[string]any
		if err := json.Unmarshal([]byte(patch), &keys); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(patched(t, "bytes", keys)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error naming %s", patch, err, want)
		}
	}
}

func TestFingerprintFollowsBehaviourNotSpelling(t *testing.T) {
	seen := map[string]string{}
	for name, tok := range loadFamilies(t) {
		if other, ok := seen[tok.Fingerprint()]; ok {
			t.Errorf("%s and %s have one fingerprint", name, other)
		}
		seen[tok.Fingerprint()] = name
	}
	var pairs [][]string
	for left, right := range readJSON[file](t, "chars").Model.Merges.pairs() {
		pairs = append(pairs, []string{left, right})
	}
	respelt := patched(t, "chars", map[string]any{"model": map[string]any{"merges": pairs}})
	if mustLoad(t, respelt).Fingerprint() != mustLoad(t, patched(t, "chars", nil)).Fingerprint() {
		t.Error("the spelling of merges changes the fingerprint")
	}
}

func dropUnknownToRegexp2(r rune) rune {
	if newerClass(r) != classOther {
		return -1
	}
	return r
}

// FuzzEncode holds each fast path to its plain counterpart, and text to coming back.
func FuzzEncode(f *testing.F) {
	families := loadFamilies(f)
	for _, c := range readJSON[[]family](f, "families")[0].Cases {
		f.Add(c.Text)
	}
	f.Add("a\xff\xe2\x82")
	f.Add("camelCase HTTPServer's 中文AB ǅa A\u0301B ..\u0301x \u0301\u0301A ;\n/x 1a\nb")
	finders := map[string]finder{gpt2Pattern: nil, llama3Pattern: nil, qwen2Pattern: nil, o200kPattern: nil, tekkenPattern: nil, qwen35Pattern: nil}
	for pattern := range finders {
		// regexp2 does not fold ſ to s, as the reference's engine does.
		finders[pattern], _ = findPattern(strings.ReplaceAll(pattern, "(?i:'s", "(?i:'[sſ]"))
	}
	f.Fuzz(func(t *testing.T, raw string) {
		text := strings.ToValidUTF8(raw, "\uFFFD")
		for name, tok := range families {
			if got := tok.Decode(tok.Encode(raw, false), false); got != text && (name == "smollm2" || name == "llama3") {
				t.Errorf("%s: %q came back as %q", name, text, got)
			}
		}
		text = strings.Map(dropUnknownToRegexp2, text)
		for pattern, find := range finders {
			var got, want []string
			cutter(knownPattern(pattern))(text, true, func(s string) { got = append(got, s) })
			splitter(find, "Isolated", false)(text, true, func(s string) { want = append(want, s) })
			if !slices.Equal(got, want) {
				t.Errorf("%s\n got %q\nwant %q", pattern, got, want)
			}
		}
		m := merger{bpe: families["gemma3"].model, most: noLimits}
		symbols, _ := m.appendSymbols(nil, text, false)
		if got, want := m.encode(nil, text), m.mergeLong(symbols); !slices.Equal(got, want) {
			t.Errorf("%q merges to %v in runs, and to %v whole", text, got, want)
		}
	})
}
