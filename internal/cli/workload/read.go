package workload

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/baton-serving/baton/internal/bom"
)

const (
	maxTokens = 1 << 24
	maxSpan   = float64(10 * 365 * 24 * time.Hour)
	// Parsing takes about twelve times a text's size in memory.
	maxTextBytes = 256 << 20
	// firstTryBytes is how much is parsed first when only the start of a file is wanted.
	firstTryBytes = 256 << 10
	// mooncakeBlock is the length of prompt behind a hash id, unless the lines say otherwise.
	mooncakeBlock = 512
)

// record is a request as the file spells it.
type record struct {
	line                int
	time, input, output string
	blocks              []uint64
}

// column is the meaning of a CSV column or a JSON key.
type column int

const (
	otherColumn column = iota
	timeColumn
	inputColumn
	outputColumn
	blocksColumn
)

// columnNamed ignores letter case, spaces and punctuation.
func columnNamed(name string) column {
	switch strings.Map(keepLetter, name) {
	case "timestamp", "time", "arrival", "arrivaltime", "arrivedat":
		return timeColumn
	case "contexttokens", "inputlength", "inputtokens", "prompttokens", "requesttokens", "numprefilltokens":
		return inputColumn
	case "generatedtokens", "outputlength", "outputtokens", "completiontokens", "responsetokens", "numdecodetokens":
		return outputColumn
	case "hashids":
		return blocksColumn
	}
	return otherColumn
}

func keepLetter(r rune) rune {
	if !unicode.IsLetter(r) {
		return -1
	}
	return unicode.ToLower(r)
}

// isComment is also true of the fence around a trace that was pasted from Markdown.
func isComment(line string) bool {
	return strings.HasPrefix(line, "#") || strings.HasPrefix(line, "//") || strings.HasPrefix(line, "```")
}

// Open reads a trace file, as Read does; "-" is standard input.
func Open(path string, limit int) (Trace, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return Trace{}, err
		}
		defer file.Close()
	}
	t, err := Read(file, limit)
	if err != nil {
		return Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Read reads Mooncake's JSON Lines or Azure's CSV, gzipped or not. The content decides which.
//
// Unless limit is 0, it keeps that many of the earliest requests. Some public traces have
// gigabytes, so it then stops early if the lines so far are in order of arrival.
func Read(r io.Reader, limit int) (Trace, error) {
	r, err := decode(r)
	if err != nil {
		return Trace{}, err
	}
	size := maxTextBytes
	if limit > 0 {
		size = firstTryBytes
	}
	var text bytes.Buffer
	var doubt error
	for ; ; size *= 4 {
		_, err := io.CopyN(&text, r, int64(size-text.Len()))
		if errors.Is(err, io.EOF) {
			t, _, err := parse(text.Bytes(), limit)
			return t, err
		} else if err != nil {
			return Trace{}, err
		}
		if size >= maxTextBytes {
			return Trace{}, errors.Join(doubt, fmt.Errorf("the trace has over %d MiB: take its start with --requests, such as 20000", maxTextBytes>>20))
		}
		// An error may be due to the cut, so only the whole text can confirm it.
		lines := text.Bytes()[:bytes.LastIndexAny(text.Bytes(), "\r\n")+1]
		t, ordered, err := parse(lines, limit)
		if err == nil && ordered && len(t.Requests) == limit {
			return t, nil
		}
		doubt = err
	}
}

// decode undoes gzip and UTF-16.
func decode(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	magic, err := buffered.Peek(4)
	switch r = buffered; {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte("PK\x03\x04")):
		return nil, errors.New("this is a workbook or a zip archive: save it as CSV, or unpack it")
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	return bom.NewReader(r), nil
}

// parse also reports whether the lines were in order of arrival.
func parse(data []byte, limit int) (t Trace, ordered bool, err error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return t, false, errors.New("this is not text in UTF-8, or in UTF-16 with a byte-order mark")
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "",
		"\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u200b", "").Replace(string(data))
	var records []record
	unit := time.Millisecond
	if start, ok := findJSON(text); ok {
		records, err = readJSON(text, start)
	} else {
		records, unit, err = readCSV(text)
	}
	if err != nil {
		return t, false, err
	}
	lines, err := convert(records, unit)
	if err != nil {
		return t, false, err
	}
	byArrival := func(a, b Request) int { return cmp.Compare(a.Arrival, b.Arrival) }
	if ordered = slices.IsSortedFunc(lines, byArrival); !ordered {
		slices.SortStableFunc(lines, byArrival)
	}
	t, err = assemble(lines, limit)
	return t, ordered, err
}

// convert checks the records. Plain numbers count time in unit.
func convert(records []record, unit time.Duration) ([]Request, error) {
	arrivals, err := parseTimes(records, unit)
	if err != nil {
		return nil, err
	}
	lines, counts := make([]Request, len(records)), newCountParser()
	for i, rec := range records {
		r := &lines[i]
		r.Arrival, r.Blocks = arrivals[i], rec.blocks
		if r.Input, err = counts.parse(rec.input); err != nil {
			return nil, fmt.Errorf("line %d: the input length %w", rec.line, err)
		}
		if r.Output, err = counts.parse(rec.output); err != nil {
			return nil, fmt.Errorf("line %d: the output length %w", rec.line, err)
		}
	}
	return lines, nil
}

// assemble keeps the lines that have a prompt, up to limit unless that is 0.
func assemble(lines []Request, limit int) (t Trace, err error) {
	for _, r := range lines {
		if r.Input == 0 {
			t.Skipped++
			continue
		}
		r.Output = max(r.Output, 1)
		if t.Requests = append(t.Requests, r); len(t.Requests) == limit {
			break
		}
	}
	if len(t.Requests) == 0 {
		return Trace{}, errors.New("the trace has no requests")
	}
	first := t.Requests[0].Arrival
	t.BlockTokens = float64(blockTokens(t.Requests))
	return t.edit(func(r *Request) { r.Arrival -= first }), nil
}

// blockTokens is Mooncake's block length, halved until no request has ids beyond its prompt.
func blockTokens(requests []Request) int {
	size := mooncakeBlock
	for _, r := range requests {
		for size > 1 && (len(r.Blocks)-1)*size > r.Input {
			size /= 2
		}
	}
	return size
}

// countParser reads token counts. They are whole, so 1,234 and 1.234 can only be 1234.
type countParser struct{ grouped, padded *regexp.Regexp }

func newCountParser() countParser {
	return countParser{
		grouped: regexp.MustCompile(`^([1-9]\d{0,2}(?:[,. '’_]\d{3})+)(?:[.,]0{1,2})?$`),
		padded:  regexp.MustCompile(`^(\d+)[.,]0+$`),
	}
}

func (p countParser) parse(text string) (int, error) {
	if text == "" {
		return 0, errors.New("is missing")
	}
	count, err := strconv.ParseFloat(p.plain(text), 64)
	switch {
	case err != nil || count != float64(int64(count)):
		return 0, fmt.Errorf("%.40q is not a whole number", text)
	case count < 0 || count > maxTokens:
		return 0, fmt.Errorf("%.40q is not between 0 and %d", text, maxTokens)
	}
	return int(count), nil
}

func (p countParser) plain(text string) string {
	if strings.IndexFunc(text, isNotDigit) < 0 {
		return text
	}
	match := p.grouped.FindStringSubmatch(text)
	if match == nil {
		match = p.padded.FindStringSubmatch(text)
	}
	if match == nil {
		return text
	}
	return strings.Join(strings.FieldsFunc(match[1], isNotDigit), "")
}

func isNotDigit(r rune) bool { return r < '0' || r > '9' }
