package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	thinkOpen, thinkClose = Token(thinkToken, "<think>"), Token(answerToken, "</think>")
	callOpen              = Token(callToken, "<call>")

	tagged = Style{Members: &Members{
		Open: Text("<p="), Middle: Text(">"), Close: Text("</p>"), Separator: Text("\n"), RawStops: []*Rule{Text("</p>")},
	}}
	pythonic = Style{Python: true, Members: &Members{Middle: Text("="), Separator: Text(", ")}}
	quoted   = Style{Quote: callOpen, Sorted: true}
)

const weather = `{"type": "object", "required": ["city"], "properties": {
	"city": {"type": "string"}, "days": {"type": ["integer", "null"]}, "unit": {"enum": ["C", "</p>", true]},
	"code": {"pattern": "^[a-z\"</>]+$", "maxLength": 6}, "also": {"properties": {"z": {"type": "boolean"}, "a": {"items": {"type": "string"}}}}}}`

// agent is a reply that may reason, and then has free text in which calls are constrained.
func agent(style Style) *Rule {
	call := Seq(callOpen, Text("f:"), Arguments([]byte(weather), style), Text(";"))
	return Seq(Optional(thinkOpen, Thought(thinkClose), thinkClose), List(Free(callOpen, thinkOpen), call))
}

func TestRules(t *testing.T) {
	typed := Style{Members: &Members{Middle: Text(" json "), RawMiddle: Text(" raw "), Close: Text(";"), RawStops: []*Rule{Text(";")}}}
	fixed := []byte(`{"const": {"a": [null, "x"], "b": "y"}}`)
	// Replies are separated by "|".
	for name, c := range map[string]struct {
		rule      *Rule
		good, bad string
	}{
		"choices":    {OneOf("yes", "yes!", "no", ""), "yes|yes!|no|", "y|yesno|no!"},
		"repetition": {Seq(List(Text("a"), Text(",")), Repeat(Optional(Text("b")))), "a|a,a|a,abb", "|a,|b|aba"},
		"until":      {Seq(Free(Text("aab")), Text("aab"), Text("!")), "aab!|aaab!|xab<pad>\xffaab!", "aab|aabaab!|ab!"},
		"openings":   {FreeUnless([]string{`{"name"`, "[f("}, Text("<c>")), `|{"nam|x{"name"|[g(|{ "name"`, "{\"name\"| \n[f(x)|a<c>"},
		"tokens in openings and stops": {Choice(FreeUnless([]string{"<think>", "<call>f"}, Text("a</think>b")), Seq(thinkOpen, callOpen, thinkClose)),
			"a<think>|<call>g|<call><think>|</think>b|<think><call></think>", "<think>|\n<think>a|<call>f|a</think>b"},
		"a trigger": {agent(Style{}), `|hi <b> </think><pad>|<think>a<call></think>b<call>f:{"city": "x"};c<call>f:{"city":""};`,
			`<call>|<call>g|a<call>f:{};|<think>a|<call>f:{"city": "<pad>"};`},
		"tags": {Arguments([]byte(weather), tagged),
			"<p=city></p>|<p=city>a \"b\"\n\\ <</p</p>\n<p=days>null</p>\n<p=unit>C</p>|<p=city>1</p>\n<p=unit>true</p>\n<p=code>a\"<</p>\n<p=also>{\"a\": [\"\\n\"]}</p>",
			"|<p=city>a</p>b</p>|<p=city><pad></p>|<p=city></p>\n<p=days>x</p>|<p=city></p>\n<p=unit>\"C\"</p>|<p=city></p>\n<p=unit></p></p>|" +
				"<p=city></p>\n<p=code>a</p></p>|<p=city></p>\n<p=code>abcdefg</p>|<p=city></p>\n<p=also>text</p>"},
		"tags of any object": {Arguments([]byte(AnyObject), tagged), "|<p=a b>[</p>\n<p=x:é>1</p>", "<p=>1</p>|<p=a\n>1</p>"},
		"typed tags":         {Arguments([]byte(AnyObject), typed), "a raw 1;b json 1;", `a json "x";|a json x;`},
		"python": {Arguments([]byte(weather), pythonic), `city="a\n", days=None, unit=True|city="", also={"z": False}`,
			`city="\/"|city="", days=null|city="", also={"z": false}|{"city": ""}`},
		"python's names": {Arguments([]byte(AnyObject), pythonic), `|a_1=[None]`, `1=2|)=2`},
		"quote tokens": {Arguments([]byte(weather), quoted), "{city:<call>a\"\n<call>}|{also:{a:[<call><call>],z:true},city:<call><call>,unit:<call>C<call>}",
			`{"city":<call><call>}|{city:"a"}|{city:<call><call>,also:{}}|{city:<call><think><call>}x`},
		"a constant in tags":   {Arguments(fixed, tagged), "<p=a>[null, \"x\"]</p>\n<p=b>y</p>", `{"a": [null, "x"], "b": "y"}`},
		"a constant in python": {Arguments(fixed, pythonic), `a=[None,"x"], b="y"`, `a=[null,"x"], b="y"`},
		"a set in quotes": {Arguments([]byte(`{"properties": {"s": {"items": {"type": "string"}, "uniqueItems": true}}}`), quoted),
			"{s:[<call>a<call>,<call>ab<call>]}", "{s:[<call>a<call>,<call>a<call>]}"},
	} {
		t.Run(name, func(t *testing.T) {
			checkReplies(t, Spec{Reply: c.rule}, strings.Split(c.good, "|"), strings.Split(c.bad, "|"))
		})
	}
}

// A router that looks for a marker's text would otherwise find a call that nothing constrained.
func TestFreeTextCannotSpellAMarker(t *testing.T) {
	m := mustMatcher(t, newTestCompiler(), Spec{Reply: agent(Style{})})
	if err := m.Follow(t.Context(), spell("a<call")); err != nil || bitset(m.Allowed()).has(firstByte+'>') {
		t.Errorf("the marker can be completed, or %v", err)
	}
}

func TestFreeTextIsExactlyWhatLacksTheStops(t *testing.T) {
	rng, c := rand.New(rand.NewPCG(1, 9)), newTestCompiler()
	word := func(least, most int) string {
		text := make([]byte, least+rng.IntN(most-least+1))
		for i := range text {
			text[i] = "abc "[rng.IntN(4)]
		}
		return string(text)
	}
	for range 40 {
		first, second, opening := word(2, 4), word(2, 5), "a"+word(0, 2)
		m := mustMatcher(t, c, Spec{Reply: FreeUnless([]string{opening}, Text(first), Text(second))})
		for range 40 {
			text := word(0, 12)
			want := !strings.Contains(text, first) && !strings.Contains(text, second) && !strings.HasPrefix(strings.TrimLeft(text, " "), opening)
			if accepts(m, text) != want {
				t.Fatalf("without %q and %q, not opening with %q: accepts(%q) = %v", first, second, opening, text, !want)
			}
		}
	}
}

func TestASpentBudgetForcesTheCloser(t *testing.T) {
	for _, closer := range []*Rule{thinkClose, Text("[/T]")} {
		reply := Seq(Text("."), Thought(closer), closer, Free())
		for budget := range 4 {
			m := mustMatcher(t, newTestCompiler(), Spec{Reply: reply, Budget: &budget, Begun: ".so far"})
			for i := range budget {
				if !bitset(m.Allowed()).has(firstByte+'a') || m.Follow(t.Context(), spell("a")) != nil {
					t.Fatalf("a budget of %d ends after %d tokens", budget, i)
				}
			}
			want := spell(closer.text)
			if closer == thinkClose {
				want = []int32{answerToken}
			}
			for _, id := range want {
				if got := members(m.Allowed()); !slices.Equal(got, []int32{id}) || m.Follow(t.Context(), got) != nil {
					t.Fatalf("after a budget of %d: %v may come, want %d", budget, got, id)
				}
			}
			if err := m.Follow(t.Context(), spell("the answer is not counted")); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestAReplyGoesOnFromWhatItHasBegunWith(t *testing.T) {
	spec := Spec{Reply: agent(Style{}), Begun: `<think>a</think>b<call>f:{"city": "<think>`}
	checkReplies(t, spec, []string{`"};`, `x", "days": 1}; done`}, []string{"", `{"city": "x"};`})
	spec.Begun = `<call>f:{"town`
	if _, err := spec.Encode(); !errors.Is(err, ErrBegun) || !strings.Contains(err.Error(), "byte 10") {
		t.Errorf("got %v", err)
	}
}

func TestAcceptsNeedsAWholeReply(t *testing.T) {
	for text, want := range map[string]bool{`a<call>f:{"city": "x"};`: true, `a<call>f:{"city": "x"}`: false, "<call>g": false} {
		if got, err := (Spec{Reply: agent(Style{})}).Accepts(text); got != want || err != nil {
			t.Errorf("Accepts(%q) = %v, %v", text, got, err)
		}
	}
}

func testRules() map[string]Spec {
	closer := Text("ab")
	return map[string]Spec{
		"json": {Reply: agent(Style{}), Budget: new(5)}, "tags": {Reply: agent(tagged), Begun: "<call>"},
		"python": {Reply: agent(pythonic), Begun: "<call>"}, "quotes": {Reply: agent(quoted), Begun: "<call>"},
		"budget": {Reply: Seq(Thought(closer), closer, Regex(`\d{3}[é"]+`)), Budget: new(7)},
		"bare":   {Reply: Choice(FreeUnless([]string{`{"`}, Text("a")), JSON([]byte(weather)))},
		"set":    {Answer: []byte(`{"items": {"type": ["string", "integer"], "maxLength": 1, "minimum": 0, "maximum": 12}, "uniqueItems": true, "minItems": 9}`)},
	}
}

// Failover and the split replay a reply on a worker that remembers nothing, and speculation asks about guesses.
func TestRulesGiveTheSameMasksHoweverTheTokensArrive(t *testing.T) {
	specs := testRules()
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		rng, spec := rand.New(rand.NewPCG(2, 3)), specs[name]
		first := mustMatcher(t, newTestCompiler(), spec)
		var ids []int32
		var masks [][]uint32
		for len(ids) < 60 {
			masks = append(masks, first.Allowed())
			checkMaskAgainstEachToken(t, first, name)
			ids = append(ids, pick(first, rng))
			if err := first.Advance(ids[len(ids)-1]); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		for done := 0; done+4 < len(ids); done += 3 {
			other := mustMatcher(t, newTestCompiler(), spec)
			ready := make(chan struct{}, 1)
			other.Ask(ids[:done], ids[done:done+4], ready)
			sets, complete, err := other.Answer()
			for ; !complete; sets, complete, err = other.Answer() {
				<-ready
			}
			if err != nil || !slices.EqualFunc(sets, masks[done:done+5], slices.Equal) {
				t.Fatalf("%s: other masks after %d tokens, or %v", name, done, err)
			}
			// Guesses leave no trace, and cost nothing of the budget.
			if err := other.Follow(t.Context(), ids[done:done+1]); err != nil || !slices.Equal(other.Allowed(), masks[done+1]) {
				t.Fatalf("%s: another mask after guessing at token %d, or %v", name, done, err)
			}
		}
	}
}

func TestSpecsTakeTheOldestVersionThatCarriesThem(t *testing.T) {
	for want, specs := range map[int][]Spec{
		versionSchemas: {
			{Answer: []byte(weather), Reasoning: &Reasoning{Start: 2, End: 3}},
			{Answer: []byte(`{"oneOf": [{"type": "integer", "multipleOf": 100}, {"type": "array", "uniqueItems": true, "maxItems": 1}]}`)},
			{Answer: []byte(`{"format": "base64", "pattern": "^a"}`)},
		},
		versionRules: {
			{Reply: Text("a")}, {Answer: []byte(`{}`), Budget: new(1)}, {Answer: []byte(`{}`), Begun: "["},
			{Answer: []byte(`{"uniqueItems": true}`)}, {Answer: []byte(`{"multipleOf": 0.5}`)}, {Answer: []byte(`{"multipleOf": 101}`)},
			{Answer: []byte(`{"multipleOf": 2, "allOf": [{"multipleOf": 3}]}`)}, {Answer: []byte(`{"format": "color"}`)},
			{Answer: []byte(`{"pattern": "a(?=b)"}`)}, {Answer: []byte(`{"pattern": "^(?=\\b)"}`)}, {Answer: []byte(`{"pattern": "a\\Z"}`)},
			{Answer: []byte(`{"minProperties": 2}`)}, {Answer: []byte(`{"oneOf": [{}, {}]}`)},
		},
	} {
		for _, spec := range specs {
			var got struct{ Version int }
			data, err := spec.Encode()
			if err != nil || json.Unmarshal(data, &got) != nil || got.Version != want || NeedsRules(data) != (want == versionRules) {
				t.Errorf("%s: got %s and %v, want version %d", spec.Answer, data, err, want)
			}
		}
	}
}

func TestARuleThatIsUsedOftenIsSentOnce(t *testing.T) {
	rule := JSON([]byte(weather))
	for range 100 {
		rule = Seq(Choice(rule, JSON([]byte(weather))), rule)
	}
	if data, err := (Spec{Reply: rule}).Encode(); err != nil || strings.Count(string(data), "days") != 1 {
		t.Errorf("%d bytes, %v", len(data), err)
	}
}

func TestManyChoices(t *testing.T) {
	texts := make([]string, 10_000)
	for i := range texts {
		texts[i] = fmt.Sprint("label ", i)
	}
	checkReplies(t, Spec{Reply: OneOf(texts...)}, []string{"label 0", "label 9999"}, []string{"label ", "label 10000"})
}

// FuzzSpec checks that whatever a worker is sent is refused, or else has masks that can be followed.
func FuzzSpec(f *testing.F) {
	for _, spec := range testRules() {
		data, err := spec.Encode()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	c := newTestCompiler()
	f.Fuzz(func(t *testing.T, data []byte) {
		m, _, err := c.Compile(t.Context(), data, nil)
		if err != nil {
			return
		}
		defer m.Close()
		rng := rand.New(rand.NewPCG(5, 6))
		for i := 0; i < 30 && len(m.Allowed()) > 0; i++ {
			if id := pick(m, rng); m.Advance(id) != nil {
				t.Fatalf("token %d is allowed, and does not fit", id)
			}
		}
	})
}
