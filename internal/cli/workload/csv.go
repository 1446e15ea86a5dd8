package workload

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

const delimiters = ",;\t|"

// header is the line that names a table's columns.
type header struct {
	line, end int
	delimiter rune
	columns   []column
}

// readCSV also returns the unit of plain numbers in the time column: milliseconds in a
// table of Mooncake's columns, and else seconds.
func readCSV(text string) ([]record, time.Duration, error) {
	h, err := findHeader(text)
	if err != nil {
		return nil, 0, err
	}
	unit := time.Second
	if slices.Contains(h.columns, blocksColumn) {
		unit = time.Millisecond
	}
	var records []record
	reader := newCSVReader(text[h.end:], h.delimiter)
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return records, unit, nil
		} else if err != nil {
			return nil, 0, fmt.Errorf("below line %d: %w", h.line, err)
		}
		if h.ignores(cells) {
			continue
		}
		line, _ := reader.FieldPos(0)
		rec, err := h.record(cells)
		if err != nil {
			return nil, 0, fmt.Errorf("line %d: %w", h.line+line, err)
		}
		rec.line = h.line + line
		records = append(records, rec)
	}
}

func newCSVReader(text string, delimiter rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes = delimiter, -1, true
	reader.TrimLeadingSpace = delimiter != '\t'
	return reader
}

// findHeader skips titles, notes and Excel's "sep=" line.
func findHeader(text string) (header, error) {
	var h header
	titles := 0
	for line := range strings.Lines(text) {
		h.line++
		h.end += len(line)
		for _, h.delimiter = range delimiters {
			cells, _ := newCSVReader(line, h.delimiter).Read() // a line that is not CSV is not the header
			if h.columns = columnsOf(cells); h.named() >= 2 {
				return h, h.check()
			}
		}
		if strings.Trim(line, delimiters+" \n") != "" {
			if titles++; titles > maxPreambleLines {
				break
			}
		}
	}
	if titles == 0 {
		return h, errors.New("the file is empty")
	}
	return h, errors.New("line 1: expected a CSV header with TIMESTAMP, ContextTokens and GeneratedTokens, " +
		"or JSON Lines with timestamp, input_length and output_length")
}

func columnsOf(cells []string) []column {
	columns := make([]column, len(cells))
	for i, cell := range cells {
		columns[i] = columnNamed(cell)
	}
	return columns
}

func (h header) named() int { return len(h.columns) - h.count(otherColumn) }

func (h header) count(meaning column) (n int) {
	for _, c := range h.columns {
		if c == meaning {
			n++
		}
	}
	return n
}

func (h header) check() error {
	for i, name := range []string{"TIMESTAMP", "ContextTokens", "GeneratedTokens"} {
		if n := h.count(timeColumn + column(i)); n != 1 {
			return fmt.Errorf("line %d: the header has %d columns for %s, and needs one", h.line, n, name)
		}
	}
	return nil
}

// ignores is true of a blank row, a comment, and the header again, as in joined files.
func (h header) ignores(cells []string) bool {
	first := strings.TrimSpace(strings.Join(cells, ""))
	if first == "" || isComment(first) {
		return true
	}
	at := slices.Index(h.columns, inputColumn)
	return at < len(cells) && columnNamed(cells[at]) == inputColumn
}

func (h header) record(cells []string) (rec record, err error) {
	for i, cell := range cells {
		cell = strings.Trim(cell, " \t'")
		if i >= len(h.columns) {
			if cell != "" {
				return rec, fmt.Errorf("%d cells under a header of %d: quote a value that contains %q", len(cells), len(h.columns), h.delimiter)
			}
		} else if err := rec.set(h.columns[i], cell); err != nil {
			return rec, err
		}
	}
	return rec, nil
}
