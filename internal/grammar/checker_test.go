package grammar

import (
	"bytes"
	"strconv"
	"testing"
)

func TestASpecIsCheckedOnceAndKeepsItsVerdict(t *testing.T) {
	var shared Checker
	for _, spec := range []Spec{
		{Answer: []byte(`{"format": "email"}`)},
		{Answer: []byte(`{"format": "email", "uniqueItems": true}`)},
		{Reply: Regex(`\w+@\w+`)},
		{Reply: Regex(`\w+@\w+`), Begun: "@"},
		{Answer: []byte(`{"not": {}}`)},
	} {
		want, refusal := spec.Encode()
		for range 2 {
			if got, err := shared.Encode(spec); !bytes.Equal(got, want) || (err == nil) != (refusal == nil) {
				t.Errorf("got %s and %v, want %s and %v", got, err, want, refusal)
			}
		}
		first := testing.AllocsPerRun(1, func() { _, _ = spec.Encode() })
		if again := testing.AllocsPerRun(1, func() { _, _ = shared.Encode(spec) }); refusal == nil && again > first/4 {
			t.Errorf("%s took %v allocations at first, and %v again", want, first, again)
		}
	}
}

func TestACheckerStaysBounded(t *testing.T) {
	var c Checker
	for i := range maxChecked + 1 {
		if _, err := c.Encode(Spec{Reply: Text(strconv.Itoa(i))}); err != nil || len(c.versions) > maxChecked {
			t.Fatalf("it remembers %d specs, with the error %v", len(c.versions), err)
		}
	}
}
