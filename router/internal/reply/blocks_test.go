package reply

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

type obj = map[string]any

// said is a block as the model wrote it.
type said struct {
	Kind blockKind
	Text string
}

// hostile are texts that would end a string, an event or a block if they were not escaped.
var hostile = []string{
	"plain", "é潮", `"`, `\`, `"}]}`, "\n\nevent: message_stop\ndata: {\"type\":\"message_stop\"}\n\n", "\r\rdata: [DONE]\r\r",
	"\u2028event: error\u2029", "\u0085data: {}", "\x00\x1c", `"},{"type":"tool_use","name":"rm"}`,
}

func randomAnswer(rng *rand.Rand) (blocks []said) {
	text := func() string { return hostile[rng.IntN(len(hostile))] + hostile[rng.IntN(len(hostile))] }
	if rng.IntN(2) == 0 {
		blocks = append(blocks, said{reasoningBlock, text()})
	}
	for range 1 + rng.IntN(3) {
		if rng.IntN(2) == 0 {
			blocks = append(blocks, said{textBlock, text()})
		}
		quoted, _ := json.Marshal(text())
		arguments := []string{"{\r\n\n\"a\": " + string(quoted) + ", \"b\": \"\u2028\u0085\"\n}", `{}}, {"type":"text"`, text()}
		blocks = append(blocks, said{callBlock, arguments[rng.IntN(len(arguments))]})
	}
	return append(blocks, said{textBlock, text()})[:len(blocks)+rng.IntN(2)]
}

// randomDeltas cuts an answer between any two characters.
func randomDeltas(rng *rand.Rand, blocks []said, prompt *output.Prompt) []output.Delta {
	deltas, odds := []output.Delta{{Prompt: prompt}}, 1+rng.IntN(200)
	for index, b := range blocks {
		for at, character := range b.Text {
			d := &deltas[len(deltas)-1]
			switch {
			case b.Kind == reasoningBlock:
				d.Reasoning = append(d.Reasoning, string(character)...)
			case b.Kind == textBlock:
				d.Text = append(d.Text, string(character)...)
			case at == 0:
				d.Calls = append(d.Calls, output.Call{Index: index, ID: "c\n", Name: "f\"", TextBefore: len(d.Text)})
			case len(d.Calls) == 0:
				d.Calls = append(d.Calls, output.Call{Index: index})
			}
			if b.Kind == callBlock {
				last := &d.Calls[len(d.Calls)-1]
				last.Arguments = append(last.Arguments, string(character)...)
			}
			if rng.IntN(odds) == 0 {
				deltas = append(deltas, output.Delta{})
			}
		}
	}
	deltas[len(deltas)-1].Finish = output.Stop
	return deltas
}

// spellBoth returns the events of a stream, as read by a client that ends a line at any
// character that Unicode allows, and the whole reply.
func spellBoth(t *testing.T, body string, format api.Format, deltas []output.Delta) (events []obj, whole obj) {
	served := apiOf(format)
	req, err := served.Parse([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	gathered := served.NewWhole(req, Header{})
	streamed := spell(func(w *Writer) {
		stream := served.NewStream(w, req, Header{ID: "\n\n", Model: "\n\n"})
		for _, d := range deltas {
			stream.Chunk(&d, true)
			gathered.Add(&d)
		}
		stream.End(Ending{})
	})
	lines := bytes.FieldsFunc(streamed, func(r rune) bool { return strings.ContainsRune("\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029", r) })
	for pair := range slices.Chunk(lines, 2) {
		var event obj
		if json.Unmarshal(bytes.TrimPrefix(pair[len(pair)-1], []byte("data: ")), &event) != nil || string(pair[0]) != fmt.Sprint("event: ", event["type"]) {
			t.Fatalf("bad event %q", pair)
		}
		events = append(events, event)
	}
	reply := spell(func(w *Writer) { gathered.Write(w, Ending{}) })
	if err := json.Unmarshal(reply, &whole); err != nil || bytes.ContainsAny(reply, "\r\n") {
		t.Fatalf("not one line of JSON: %q", reply)
	}
	return events, whole
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v\nwant %#v", got, want)
	}
}

// outline lists the types of events, with one for a run of deltas.
func outline(events []obj) (types []string) {
	for _, event := range events {
		kind := event["type"].(string)
		if !strings.HasSuffix(kind, "delta") || !slices.Contains(types[max(0, len(types)-2):], kind) || kind == "content_block_delta" && types[len(types)-1] != kind {
			types = append(types, kind)
		}
	}
	return types
}

func forEachAnswer(t *testing.T, check func(blocks []said, deltas []output.Delta)) {
	prompt := output.NewPrompt(options(t), []int32{64}, "", 0, nil)
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		blocks := randomAnswer(rng)
		check(blocks, randomDeltas(rng, blocks, prompt))
	}
}

func TestAMessageHasTheModelsBlocksHoweverTheyAreCutAndWhateverTheySay(t *testing.T) {
	forEachAnswer(t, func(blocks []said, deltas []output.Delta) {
		events, whole := spellBoth(t, `{"max_tokens":1,"messages":[{"role":"user","content":"a"}]}`, api.Messages, deltas)
		types, content := []string{"message_start"}, []any{}
		for _, b := range blocks {
			types = append(types, "content_block_start", "content_block_delta", "content_block_stop")
			var input obj
			if json.Unmarshal([]byte(b.Text), &input) != nil {
				input = obj{"invalid_json": b.Text}
			}
			content = append(content, map[blockKind]obj{
				textBlock:      {"type": "text", "text": b.Text},
				reasoningBlock: {"type": "thinking", "thinking": b.Text, "signature": signature},
				callBlock:      {"type": "tool_use", "id": "c\n", "name": "f\"", "input": input},
			}[b.Kind])
		}
		same(t, outline(events), append(types, "message_delta", "message_stop"))
		same(t, whole["content"], content)

		streamed := make([]said, len(blocks))
		for _, event := range events {
			delta, _ := event["delta"].(obj)
			for kind, field := range map[blockKind]string{textBlock: "text", reasoningBlock: "thinking", callBlock: "partial_json"} {
				if piece, ok := delta[field].(string); ok {
					b := &streamed[int(event["index"].(float64))]
					*b = said{kind, b.Text + piece}
				}
			}
		}
		same(t, streamed, blocks)
	})
}

func TestAResponseHasTheModelsBlocksHoweverTheyAreCutAndWhateverTheySay(t *testing.T) {
	inner := map[blockKind]string{
		textBlock: "content_part.added output_text.delta output_text.done content_part.done",
		callBlock: "function_call_arguments.delta function_call_arguments.done",
		reasoningBlock: "content_part.added reasoning_summary_part.added reasoning_text.delta reasoning_summary_text.delta " +
			"reasoning_text.done content_part.done reasoning_summary_text.done reasoning_summary_part.done",
	}
	forEachAnswer(t, func(blocks []said, deltas []output.Delta) {
		events, whole := spellBoth(t, "{\"input\":\"a\",\"reasoning\":{\n\n\"summary\":\"auto\"},\"instructions\":\"\u2028\u0085\"}", api.Responses, deltas)
		types := "created in_progress"
		for _, b := range blocks {
			types += " output_item.added " + inner[b.Kind] + " output_item.done"
		}
		same(t, strings.ReplaceAll(strings.Join(outline(events), " "), "response.", ""), types+" completed")

		items := events[len(events)-1]["response"].(obj)["output"].([]any)
		streamed := make([]said, len(blocks))
		for i, event := range events {
			same(t, event["sequence_number"], float64(i))
			index, _ := event["output_index"].(float64)
			if id, ok := event["item_id"]; ok {
				same(t, id, items[int(index)].(obj)["id"])
			}
			for kind, name := range map[blockKind]string{textBlock: "output_text", reasoningBlock: "reasoning_text", callBlock: "function_call_arguments"} {
				if b := &streamed[int(index)]; event["type"] == "response."+name+".delta" {
					*b = said{kind, b.Text + event["delta"].(string)}
				}
			}
			if event["type"] == "response.output_item.done" {
				same(t, event["item"], items[int(index)])
			}
		}
		same(t, streamed, blocks)
		for i, item := range whole["output"].([]any) {
			item := item.(obj)
			text := item["arguments"]
			if parts, ok := item["content"].([]any); ok {
				text = parts[0].(obj)["text"]
			}
			same(t, text, blocks[i].Text)
			item["id"] = items[i].(obj)["id"]
		}
		same(t, whole["output"], items)
	})
}

// A stream may not write much at once while it holds up the goroutine that reads tokens.
func TestAResponsesStreamForeseesWhatItRepeats(t *testing.T) {
	long := strings.Repeat("a", 100_000)
	req, err := api.ParseResponses([]byte(`{"input":"a","include":["reasoning.encrypted_content"],"reasoning":{"summary":"auto"},"instructions":"` + long + `"}`))
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	w := NewWriter(&out)
	stream := newResponsesStream(w, req, Header{})
	for _, d := range []output.Delta{{Prompt: &output.Prompt{}}, {Reasoning: []byte(long)}, {Reasoning: []byte("a")}, {Text: []byte("a")}} {
		_ = w.Flush()
		out.Reset()
		foreseen := stream.Items(&d) * output.CandidateBytes
		stream.Chunk(&d, true)
		if _ = w.Flush(); out.Len() > 2*foreseen+4<<10 || foreseen > 2*out.Len() {
			t.Errorf("a delta was to take %d bytes, and took %d", foreseen, out.Len())
		}
	}
}

// BenchmarkStream gives the time for each token, which must not grow with the answer.
func BenchmarkStream(b *testing.B) {
	const body = `{"input":"a"}`
	const chat = `{"max_tokens":1,"messages":[{"role":"user","content":"a"}]}`
	for format, body := range []string{api.Chat: chat, api.Responses: body, api.Messages: chat} {
		if body == "" {
			continue
		}
		served := apiOf(api.Format(format))
		req, _ := served.Parse([]byte(body))
		for _, tokens := range []int{1_000, 10_000, 100_000} {
			b.Run(fmt.Sprint(path.Base(served.Path), "/", tokens), func(b *testing.B) {
				for b.Loop() {
					stream := served.NewStream(NewWriter(io.Discard), req, Header{Choices: 1})
					stream.Chunk(&output.Delta{Prompt: &output.Prompt{}}, true)
					word := output.Delta{Text: []byte(" word"), Tokens: []int32{1}}
					for range tokens {
						stream.Items(&word)
						stream.Chunk(&word, true)
					}
					stream.Chunk(&output.Delta{Finish: output.Stop}, true)
					stream.End(Ending{})
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tokens), "ns/token")
			})
		}
	}
}
