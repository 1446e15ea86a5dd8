package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"
)

// maxPreambleLines is how far down a file its header or first object may be.
const maxPreambleLines = 20

// findJSON returns the offset of the first object or array, past any title lines.
func findJSON(text string) (offset int, ok bool) {
	titles := 0
	for line := range strings.Lines(text) {
		content := strings.Join(strings.Fields(line), "")
		if content == "[" || strings.HasPrefix(content, "[{") || strings.HasPrefix(content, "{") {
			return offset, true
		}
		if content != "" {
			if titles++; titles > maxPreambleLines {
				break
			}
		}
		offset += len(line)
	}
	return 0, false
}

// readJSON reads objects from offset on: one to a line, spread over lines, or in an array.
func readJSON(text string, offset int) ([]record, error) {
	var records []record
	line, counted := 1, 0
	for {
		offset = len(text) - len(strings.TrimLeft(text[offset:], " \t\n,[]"))
		if offset == len(text) {
			return records, nil
		}
		line, counted = line+strings.Count(text[counted:offset], "\n"), offset
		if rest := text[offset:]; isComment(rest) {
			comment, _, _ := strings.Cut(rest, "\n")
			offset += len(comment)
			continue
		}
		decoder := json.NewDecoder(strings.NewReader(text[offset:]))
		rec, err := decodeRecord(decoder)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		rec.line = line
		records = append(records, rec)
		offset += int(decoder.InputOffset())
	}
}

func decodeRecord(decoder *json.Decoder) (rec record, err error) {
	var object map[string]json.RawMessage
	switch err := decoder.Decode(&object); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return rec, errors.New("the file ends in the middle of an object")
	case err != nil:
		return rec, fmt.Errorf("not a JSON object: %w", err)
	}
	var seen [blocksColumn + 1]bool
	for key, value := range object {
		meaning := columnNamed(key)
		if meaning == otherColumn || string(value) == "null" {
			continue
		}
		if seen[meaning] {
			return rec, fmt.Errorf("%.40q repeats another key's meaning", key)
		}
		seen[meaning] = true
		if err := rec.set(meaning, scalar(value)); err != nil {
			return rec, err
		}
	}
	if !seen[timeColumn] || !seen[inputColumn] || !seen[outputColumn] {
		return rec, errors.New("an object needs timestamp, input_length and output_length")
	}
	return rec, nil
}

// scalar is a string's content, or else the value as it is written.
func scalar(value json.RawMessage) string {
	var text string
	if value[0] == '"' && json.Unmarshal(value, &text) == nil {
		return strings.TrimSpace(text)
	}
	if number, err := strconv.ParseFloat(string(value), 64); err == nil && strings.Contains(string(value), ".") {
		return strconv.FormatFloat(number, 'e', -1, 64) // in JSON, 1.234 is never 1234
	}
	return string(value)
}

func (rec *record) set(meaning column, value string) error {
	switch meaning {
	case timeColumn:
		rec.time = value
	case inputColumn:
		rec.input = value
	case outputColumn:
		rec.output = value
	case blocksColumn:
		if strings.Contains(value, "{") {
			return fmt.Errorf("hash_ids %.40q is not a list of ids", value)
		}
		for id := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune("[],;\" \t\n", r) }) {
			rec.blocks = append(rec.blocks, xxh3.HashString(strings.TrimSuffix(id, ".0")))
		}
	}
	return nil
}
