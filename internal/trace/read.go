package trace

import (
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

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxTokens    = 1 << 24
	maxSpan      = float64(10 * 365 * 24 * time.Hour)
	maxFileBytes = 4 << 30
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

// Open reads a trace file; "-" is standard input.
func Open(path string) (Trace, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return Trace{}, err
		}
		defer file.Close()
	}
	t, err := Read(file)
	if err != nil {
		return Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Read reads Mooncake's JSON Lines or Azure's CSV, gzipped or not. The content decides which.
func Read(r io.Reader) (Trace, error) {
	text, err := readText(r)
	if err != nil {
		return Trace{}, err
	}
	var records []record
	var unit time.Duration
	if start, ok := findJSON(text); ok {
		records, err = readJSON(text, start)
		unit = time.Millisecond
	} else {
		records, unit, err = readCSV(text)
	}
	if err != nil {
		return Trace{}, err
	}
	return assemble(records, unit)
}

// readText undoes what editors and archivers do to a file, and ends every line with \n.
func readText(r io.Reader) (string, error) {
	data, err := readAll(r)
	if err == nil && bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		if r, err = gzip.NewReader(bytes.NewReader(data)); err == nil {
			data, err = readAll(r)
		}
	}
	if err != nil {
		return "", err
	}
	if bytes.HasPrefix(data, []byte("PK\x03\x04")) {
		return "", errors.New("this is a workbook or a zip archive: save it as CSV, or unpack it")
	}
	if data, _, err = transform.Bytes(textunicode.BOMOverride(transform.Nop), data); err != nil {
		return "", err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", errors.New("this is not text in UTF-8, or in UTF-16 with a byte-order mark")
	}
	clean := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "",
		"\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u200b", "")
	return clean.Replace(string(data)), nil
}

func readAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes))
	if int64(len(data)) == maxFileBytes {
		return nil, errors.New("the trace is larger than 4 GiB: keep a part of it")
	}
	return data, err
}

// assemble checks and converts the records. Plain numbers count time in unit.
func assemble(records []record, unit time.Duration) (Trace, error) {
	arrivals, err := parseTimes(records, unit)
	if err != nil {
		return Trace{}, err
	}
	var t Trace
	counts := newCountParser()
	for i, rec := range records {
		r := Request{Arrival: arrivals[i], Blocks: rec.blocks}
		if r.Input, err = counts.parse(rec.input); err != nil {
			return Trace{}, fmt.Errorf("line %d: the input length %w", rec.line, err)
		}
		if r.Output, err = counts.parse(rec.output); err != nil {
			return Trace{}, fmt.Errorf("line %d: the output length %w", rec.line, err)
		}
		if r.Input == 0 {
			t.Skipped++
			continue
		}
		r.Output = max(r.Output, 1)
		t.Requests = append(t.Requests, r)
	}
	if len(t.Requests) == 0 {
		return Trace{}, errors.New("the trace has no requests")
	}
	slices.SortStableFunc(t.Requests, func(a, b Request) int { return cmp.Compare(a.Arrival, b.Arrival) })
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
