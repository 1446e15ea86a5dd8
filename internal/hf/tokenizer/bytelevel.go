package tokenizer

import "unicode/utf8"

// A byte-level vocabulary spells each byte as a printable character. Bytes that are
// printable in Latin-1 stand for themselves; the other 68 follow U+0100 in order.

func byteToChar(b byte) rune {
	switch {
	case b <= ' ':
		return 0x100 + rune(b)
	case b >= 0x7f && b <= 0xa0:
		return 0x121 + rune(b-0x7f)
	case b == 0xad:
		return 0x143
	}
	return rune(b)
}

func charToByte(r rune) (byte, bool) {
	b := byte(r)
	switch {
	case r == 0x143:
		b = 0xad
	case r >= 0x121:
		b = byte(r - 0x121 + 0x7f)
	}
	return b, byteToChar(b) == r
}

func appendSpelling(dst []byte, raw string) []byte {
	for i := range len(raw) {
		dst = utf8.AppendRune(dst, byteToChar(raw[i]))
	}
	return dst
}

// unspell returns the bytes that a token stands for. An added token may have characters
// outside the alphabet, and then stands for itself.
func unspell(spelling string) string {
	raw := make([]byte, 0, len(spelling))
	for _, r := range spelling {
		b, ok := charToByte(r)
		if !ok {
			return spelling
		}
		raw = append(raw, b)
	}
	return string(raw)
}
