package output

// Stops is a set of stop strings, prepared once for all choices of a request.
type Stops struct {
	texts []string
	// borders[i][n] is the length of the longest proper prefix of texts[i][:n+1] that is
	// also its suffix, as in Knuth, Morris and Pratt. It keeps the search linear.
	borders [][]int32
}

// NewStops prepares strings that are not empty.
func NewStops(texts []string) Stops {
	s := Stops{texts: texts}
	for _, text := range texts {
		border := make([]int32, len(text))
		for n := 1; n < len(text); n++ {
			border[n] = advance(text, border, border[n-1], text[n])
		}
		s.borders = append(s.borders, border)
	}
	return s
}

// Size is in bytes.
func (s Stops) Size() (size int) {
	for _, text := range s.texts {
		size += 5 * len(text) // a byte and its border
	}
	return size
}

func advance(text string, border []int32, matched int32, next byte) int32 {
	for matched > 0 && text[matched] != next {
		matched = border[matched-1]
	}
	if text[matched] == next {
		matched++
	}
	return matched
}

// stopSearch follows a text and holds back the end of it that may begin a stop string.
type stopSearch struct {
	Stops
	matched []int32
	held    []byte
}

// push takes more text and appends to dst what is now certain. If a stop string ends in
// the text, and armed is set, push stops before it and returns it.
func (s *stopSearch) push(dst, text []byte, armed bool) (_ []byte, found string) {
	if len(s.texts) == 0 {
		return append(dst, text...), ""
	}
	if s.matched == nil {
		s.matched = make([]int32, len(s.texts))
	}
	for _, next := range text {
		s.held = append(s.held, next)
		for i, stop := range s.texts {
			s.matched[i] = advance(stop, s.borders[i], s.matched[i], next)
			if int(s.matched[i]) < len(stop) {
				continue
			}
			s.matched[i] = s.borders[i][len(stop)-1]
			if armed && len(stop) > len(found) {
				found = stop
			}
		}
		if found != "" {
			s.held = s.held[:len(s.held)-len(found)]
			return s.flush(dst), found
		}
	}
	certain := len(s.held)
	for _, matched := range s.matched {
		certain = min(certain, len(s.held)-int(matched))
	}
	dst = append(dst, s.held[:certain]...)
	s.held = s.held[:copy(s.held, s.held[certain:])]
	return dst, ""
}

func (s *stopSearch) flush(dst []byte) []byte {
	dst = append(dst, s.held...)
	s.held = s.held[:0]
	return dst
}
