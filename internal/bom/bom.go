// Package bom deals with the byte-order mark that Windows editors and PowerShell put at the
// start of a file.
package bom

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader reads a text file as UTF-8. It drops a mark, and converts UTF-16 that has one.
// All other bytes pass unchanged, valid or not.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }

// Decode is NewReader for a file that is in memory.
func Decode(data []byte) []byte {
	// The decoder never fails: it turns damaged UTF-16 into U+FFFD.
	text, _, _ := transform.Bytes(decoder(), data)
	return text
}

func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Trim drops UTF-8's mark, and neither converts nor copies. It is for bytes that are not a
// text file, such as a secret or the body of a request.
func Trim(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }
