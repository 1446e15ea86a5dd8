package output

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestStopSearchEndsAtTheFirstCompleteMatch(t *testing.T) {
	word := rapid.StringOfN(rapid.SampledFrom([]rune("abé")), 1, 5, -1)
	rapid.Check(t, func(t *rapid.T) {
		stops, pieces := rapid.SliceOfN(word, 1, 4).Draw(t, "stops"), rapid.SliceOf(word).Draw(t, "pieces")
		text := strings.Join(pieces, "")
		want, wantStop, end := text, "", len(text)+1
		for _, stop := range stops {
			if at := strings.Index(text, stop); at >= 0 && (at+len(stop) < end || at+len(stop) == end && len(stop) > len(wantStop)) {
				want, wantStop, end = text[:at], stop, at+len(stop)
			}
		}
		search := stopSearch{Stops: NewStops(stops)}
		var got []byte
		var found string
		for i := 0; i < len(pieces) && found == ""; i++ {
			got, found = search.push(got, []byte(pieces[i]), true)
		}
		if got = search.flush(got); string(got) != want || found != wantStop {
			t.Fatalf("got %q before %q, want %q before %q", got, found, want, wantStop)
		}
	})
}
