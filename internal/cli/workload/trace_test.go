package workload

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const (
	azure = "TIMESTAMP,ContextTokens,GeneratedTokens\n" +
		"2023-11-16 23:59:59.5000000,374,44\n2023-11-17 00:00:01.0000000,1396,109\n"
	mooncake = `{"timestamp": 0, "input_length": 1200, "output_length": 5, "hash_ids": [0, 1, 2]}
{"timestamp": 3000, "input_length": 1100, "output_length": 7, "hash_ids": [0, 1, 3]}
`
)

func mustRead(t *testing.T, text string) Trace {
	t.Helper()
	got, err := Read(strings.NewReader(text), 0)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// resaved is a file as editors and archivers leave it.
func resaved(text string) map[string]string {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return map[string]string{
		"as published":     text,
		"byte-order mark":  "\ufeff" + text,
		"UTF-16":           utf16,
		"gzip":             zipped.String(),
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"blank rows":       "\n" + strings.ReplaceAll(text, "\n", "\n\n  \n"),
		"title":            "Requests, November\n\n" + text,
		"no final newline": strings.TrimSpace(text),
		"upper case":       strings.ToUpper(text),
		"Markdown":         "```\n" + text + "```\n",
		"comment":          text + "# the end\n",
	}
}

func TestAzureReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := []Request{{Input: 374, Output: 44}, {Arrival: 1500 * time.Millisecond, Input: 1396, Output: 109}}
	files := resaved(azure)
	dated := func(first, second string) string {
		return "timestamp;context tokens;generated_tokens\n" + first + ";374;44\n" + second + ";1396;109\n"
	}
	for name, text := range map[string]string{
		"semicolons":     "sep=;\n" + strings.NewReplacer(",", ";", ".", ",").Replace(azure) + ";;\n",
		"tabs":           strings.ReplaceAll(azure, ",", "\t"),
		"thousands":      strings.Replace(azure, "1396", `"1,396"`, 1),
		"floats":         strings.Replace(azure, "374", "374.0", 1),
		"other order":    ",GeneratedTokens,ContextTokens,TIMESTAMP\n0,109,1396,11.5\n1,44,374,10\n",
		"joined files":   strings.Replace(azure, "44\n", "44\nTIMESTAMP,ContextTokens,GeneratedTokens\n", 1),
		"ISO with zones": dated("2023-11-16T23:59:59.5Z", "2023-11-17T05:30:01+05:30"),
		"American":       dated("11/16/2023 11:59:59.5 PM", "11/17/2023 12:00:01 AM"),
		"European":       dated("16.11.2023 23:59:59,5", "17.11.2023 00:00:01"),
		"month names":    dated("Thu, Nov 16th, 2023 23:59:59.5", "17-Nov-2023 00:00:01"),
		"one vague day":  dated("01/02/2024 10:00:00", "01/02/2024 10:00:01.5"),
		"Unix ms":        dated("1700179199500", "1700179201000"),
	} {
		files[name] = text
	}
	for name, text := range files {
		t.Run(name, func(t *testing.T) {
			if got := mustRead(t, text).Requests; !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestMooncakeReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := mustRead(t, mooncake)
	if r := want.Requests[1]; r.Arrival != 3*time.Second || r.Input != 1100 || r.Output != 7 || want.BlockTokens != 512 {
		t.Fatalf("got %+v", want)
	}
	files := resaved(mooncake)
	files["array"] = "[\n" + strings.Replace(strings.ReplaceAll(mooncake, ", ", ",\n  "), "}", "},", 1) + "]"
	files["table"] = "timestamp,input_length,output_length,hash_ids\n0,1200,5,\"[0, 1, 2]\"\n3000,1100,7,\"[0, 1, 3]\"\n"
	for name, text := range files {
		t.Run(name, func(t *testing.T) {
			if got := mustRead(t, text); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "empty"},
		{"a,b\n1,2\n", "expected a CSV header"},
		{"Title\nTIMESTAMP,ContextTokens\n", "line 2: the header has 0 columns for GeneratedTokens"},
		{"TIMESTAMP,ContextTokens,GeneratedTokens\n", "no requests"},
		{azure + "\n2023-11-17 00:00:02,many,3\n", `line 5: the input length "many" is not a whole number`},
		{azure + "2023-11-17 00:00:02,5,-3\n", `line 4: the output length "-3" is not between`},
		{azure + "2023-11-17 00:00:02,5\n", "line 4: the output length is missing"},
		{azure + "2023-11-17 00:00:02,1,500,3\n", "line 4: 4 cells under a header of 3"},
		{azure + "15:46.7,5,3\n", `line 4: the timestamp "15:46.7" is not a date, but a spreadsheet's`},
		{"time,input_length,output_length\n" + strings.Repeat("11/16/2023 18:15,1,1\n", 5), `line 4: the timestamp "11/16/2023 18:15" has no seconds`},
		{"time,input_length,output_length\n" + strings.Repeat("1.70018E+12,1,1\n", 5), `line 4: the timestamp "1.70018E+12" is rounded`},
		{azure + "2023-02-30 00:00:02,5,3\n", "line 4: the timestamp \"2023-02-30 00:00:02\" has no valid date"},
		{"time,input_length,output_length\n01/02/2024 10:00,1,1\n02/02/2024 10:00,1,1\n", "line 3: \"02/02/2024 10:00\" could have the day or the month first"},
		{"time,input_length,output_length\n45246.76,1,1\n45246.77,1,1\n", "count of days"},
		{mooncake + `{"timestamp": 1, "input_length": 2`, "line 3: the file ends in the middle"},
		{mooncake + `{"timestamp": 1, "input_length": 2}`, "line 3: an object needs"},
		{mooncake + `{"timestamp": 1, "input_length": 1.234, "output_length": 1}`, "line 3: the input length"},
		{mooncake + `{"timestamp": 1e30, "input_length": 1, "output_length": 1}`, "line 3: the timestamp \"1e30\" is over ten years"},
	} {
		if _, err := Read(strings.NewReader(c.text), 0); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestALimitReadsOnlyTheStartOfAnOrderedFile(t *testing.T) {
	const lines, limit = 20_000, 100
	var table, objects, backwards strings.Builder
	table.WriteString("Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n")
	backwards.WriteString(table.String())
	for i := range lines {
		fmt.Fprintf(&table, "%d,ChatGPT,%d,0,0,Conversation log\n", i, i%10)
		fmt.Fprintf(&backwards, "%d,ChatGPT,%d,0,0,Conversation log\n", lines-1-i, (lines-1-i)%10)
		fmt.Fprintf(&objects, "{\"timestamp\": %d,\n\"input_length\": %d,\n\"output_length\": 0},\n", 1000*i, i%10)
	}
	want := mustRead(t, table.String()).Head(limit)
	want.Skipped = 12
	files := resaved(table.String())
	files["objects"], files["backwards"] = objects.String(), backwards.String()
	for name, text := range files {
		file := strings.NewReader(text)
		if got, err := Read(file, limit); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %d requests over %v and %d left out, %v", name, len(got.Requests), got.Span(), got.Skipped, err)
		}
		if file.Len() == 0 && name != "backwards" && name != "objects" {
			t.Errorf("%s was read to its end", name)
		}
	}
}

func sharedLength(a, b []uint64) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func TestPromptsShareWhatTheirBlocksDo(t *testing.T) {
	whole := mustRead(t, mooncake)
	small := whole.ScaleLengths(1.0/8, 1)
	for name, c := range map[string]struct {
		a, b []uint64
		want int
	}{
		"tokens":       {whole.Prompt(0, 1), whole.Prompt(1, 1), 1024},
		"pages":        {whole.PageHashes(0, 48), whole.PageHashes(1, 48), 1024 / 48},
		"scaled":       {small.Prompt(0, 1), small.Prompt(1, 1), 128},
		"another seed": {whole.Prompt(0, 1), whole.Prompt(0, 2), 0},
		"no blocks":    {mustRead(t, azure).Prompt(0, 1), mustRead(t, azure).Prompt(1, 1), 0},
	} {
		if got := sharedLength(c.a, c.b); got != c.want {
			t.Errorf("%s: %d shared, want %d", name, got, c.want)
		}
	}
	if got := mustRead(t, `{"timestamp":0,"input_length":40,"output_length":1,"hash_ids":[1,2,3]}`).BlockTokens; got != 16 {
		t.Errorf("three ids for 40 tokens gave blocks of %v", got)
	}
}

func TestWorkloadHasTheMeansAskedFor(t *testing.T) {
	got := Synthetic{Requests: 20000, Rate: 50, Input: 1000, Output: 100, Spread: 0.8, Seed: 1}.Generate()
	input := 0
	for _, r := range got.Requests {
		input += r.Input
	}
	if mean := input / len(got.Requests); mean < 970 || mean > 1030 || math.Abs(got.Rate()-50) > 1.5 {
		t.Errorf("mean input %d at %.1f a second", mean, got.Rate())
	}
	if rate := got.AtRate(7).Rate(); math.Abs(rate-7) > 1e-6 {
		t.Errorf("scaled to %v a second, want 7", rate)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(azure)
	f.Add(mooncake)
	f.Add("time;input_length;output_length\n1/2/24 3:04 PM;1.000;2,0\n")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Read(strings.NewReader(text), 0)
		if err != nil {
			return
		}
		ordered := slices.IsSortedFunc(got.Requests, func(a, b Request) int { return int(a.Arrival - b.Arrival) })
		if !ordered || got.Requests[0].Arrival != 0 {
			t.Errorf("arrivals do not rise from 0: %+v", got)
		}
		for i, r := range got.Requests {
			if r.Input < 1 || r.Output < 1 || len(got.PageHashes(i, 4096)) != r.Input/4096 {
				t.Errorf("request %+v", r)
			}
		}
	})
}
