package automaton

import "unicode/utf8"

// Runes is the UTF-8 encoding of one character from lo to hi. Surrogates are left out.
func (b *Builder) Runes(lo, hi rune) *Expr {
	choice := b.Choice()
	// Within each of these, every encoding has the same length.
	for _, span := range [...][2]rune{{0, 0x7f}, {0x80, 0x7ff}, {0x800, 0xd7ff}, {0xe000, 0xffff}, {0x10000, utf8.MaxRune}} {
		if lo, hi := max(lo, span[0]), min(hi, span[1]); lo <= hi {
			b.addRunes(choice, lo, hi)
		}
	}
	return choice
}

// addRunes splits a range until each of its bytes varies independently of the others.
func (b *Builder) addRunes(choice *Expr, lo, hi rune) {
	for tail := 1; tail < utf8.RuneLen(lo); tail++ {
		low := rune(1)<<(6*tail) - 1 // the bits of the last bytes
		cut := lo | low
		if lo&low == 0 {
			cut = hi&^low - 1
		}
		if lo&^low != hi&^low && (lo&low != 0 || hi&low != low) {
			b.addRunes(choice, lo, cut)
			b.addRunes(choice, cut+1, hi)
			return
		}
	}
	first, last := string(lo), string(hi)
	parts := make([]*Expr, len(first))
	for i := range parts {
		parts[i] = b.Range(first[i], last[i])
	}
	choice.Add(b.Seq(parts...))
}
