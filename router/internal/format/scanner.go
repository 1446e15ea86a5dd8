package format

import "strings"

const (
	// maxHeld bounds how far a parser looks ahead, and so what a choice holds back.
	maxHeld = 256 << 10
	// maxGap is the longest run of white space that is looked past.
	maxGap = 128

	whitespace = " \t\r\n"
	// noByte is what peek finds at the end of the text.
	noByte = -1
	// unmarked is a scanner's mark while it need not go back.
	unmarked = -1
)

// scanner reads a text that arrives in pieces. Whoever asks for a byte that has not come
// waits for it, so no result can depend on where the pieces end.
type scanner struct {
	buffer []byte
	// These are offsets into the whole text: base <= mark <= pos <= base+len(buffer).
	base, pos, mark int
	ended           bool
	// wait returns when there is more text, or false if the parser is closed.
	wait func() bool
}

func (s *scanner) feed(text []byte) {
	keep := s.pos
	if s.mark != unmarked {
		keep = s.mark
	}
	// Moving no more than is dropped keeps the copying linear.
	if drop := keep - s.base; 2*drop >= len(s.buffer) {
		s.buffer, s.base = s.buffer[:copy(s.buffer, s.buffer[drop:])], keep
	}
	s.buffer = append(s.buffer, text...)
}

// unread is what has come and has not been taken.
func (s *scanner) unread() []byte { return s.buffer[s.pos-s.base:] }

// peek returns the byte so far ahead.
func (s *scanner) peek(ahead int) int {
	if s.beyondReach(ahead) {
		return noByte
	}
	for s.pos+ahead >= s.base+len(s.buffer) {
		if s.ended || !s.wait() {
			s.ended = true
			return noByte
		}
	}
	return int(s.buffer[s.pos+ahead-s.base])
}

func (s *scanner) beyondReach(ahead int) bool {
	return ahead >= maxHeld || s.mark != unmarked && s.pos+ahead-s.mark >= maxHeld
}

// take returns bytes that have been peeked at. They are valid until the next peek.
func (s *scanner) take(n int) []byte {
	taken := s.unread()[:n]
	s.pos += n
	return taken
}

// pastSpace returns how far ahead the white space that starts at from ends.
func (s *scanner) pastSpace(from int) int {
	ahead := from
	for ahead < from+maxGap && isSpace(s.peek(ahead)) {
		ahead++
	}
	return ahead
}

func (s *scanner) skipSpace() {
	for isSpace(s.peek(0)) {
		s.pos++
	}
}

// exactly reports whether the text is so far ahead, byte for byte.
func (s *scanner) exactly(from int, text string) bool {
	for i := range len(text) {
		if s.peek(from+i) != int(text[i]) {
			return false
		}
	}
	return true
}

// match compares a layout's text with what is so far ahead, whatever the white space in either.
// End is where the comparison stopped. White space after the text is not looked at.
func (s *scanner) match(from int, text string) (end int, ok bool) {
	end = from
	for i := range len(text) {
		if isSpace(int(text[i])) {
			continue
		}
		end = s.pastSpace(end)
		switch {
		case text[i] == anyID[0]:
			for start := end; end < start+maxGap && isWordByte(s.peek(end)); {
				end++
			}
		case s.peek(end) == int(text[i]):
			end++
		default:
			return end, false
		}
	}
	return end, true
}

// at reports whether a text that is not blank comes next.
func (s *scanner) at(text string) bool {
	end, ok := s.match(0, text)
	return ok && end > 0
}

// accept takes the text if it comes next.
func (s *scanner) accept(text string) bool {
	end, ok := s.match(0, text)
	if ok {
		s.pos += end
	}
	return ok
}

// atOrCut is at, but also takes a text of which the end of the answer has cut off a part.
func (s *scanner) atOrCut(from int, text string) bool {
	end, ok := s.match(from, text)
	return ok && end > from || !ok && s.peek(end) == noByte
}

// acceptOrCut is accept, but also drops the start of a text that the end of the answer has cut.
func (s *scanner) acceptOrCut(text string) bool {
	whole := s.accept(text)
	if !whole {
		s.acceptCut(text)
	}
	return whole
}

// acceptCut drops the start of a text that the end of the answer has cut.
func (s *scanner) acceptCut(text string) bool {
	end, ok := s.match(0, text)
	if ok || s.peek(end) != noByte {
		return false
	}
	s.pos += end
	return true
}

// atEnd reports whether nothing but white space is left.
func (s *scanner) atEnd() bool {
	end := s.pastSpace(0)
	return s.peek(end) == noByte && !s.beyondReach(end)
}

func isSpace(b int) bool { return b == ' ' || b == '\n' || b == '\t' || b == '\r' }

func isWordByte(b int) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b == '-' || b == '.' || b >= 0x80
}

func isOneOf(b int, set string) bool { return b != noByte && strings.IndexByte(set, byte(b)) >= 0 }

func isBlank(text string) bool { return strings.Trim(text, whitespace) == "" }
