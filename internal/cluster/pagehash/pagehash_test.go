package pagehash

import (
	"slices"
	"testing"
)

func TestReleasedHashesStay(t *testing.T) {
	want := []uint64{0x5f0472505fb35d00, 0x4d753d86c103bbc7}
	if got := Extend(nil, "salt", []int32{1, 2, 3, 4, 5}, 2); !slices.Equal(got, want) {
		t.Errorf("got %#x, want %#x", got, want)
	}
}

func TestAHashCoversTheSaltAndEveryTokenBeforeIt(t *testing.T) {
	const pageSize = 100 // more than one block
	tokens := make([]int32, 2*pageSize)
	whole := Extend(nil, "", tokens, pageSize)
	if resumed := Extend(Extend(nil, "", tokens[:150], pageSize), "", tokens, pageSize); !slices.Equal(resumed, whole) {
		t.Errorf("in two calls: %#x, in one: %#x", resumed, whole)
	}
	if salted := Extend(nil, "salt", tokens, pageSize); salted[0] == whole[0] || salted[1] == whole[1] {
		t.Error("the salt changed nothing")
	}
	for i := range tokens {
		tokens[i] = 1 << 24
		if got := Extend(nil, "", tokens, pageSize); got[1] == whole[1] || (got[0] == whole[0]) != (i >= pageSize) {
			t.Errorf("changing token %d turned %#x into %#x", i, whole, got)
		}
		tokens[i] = 0
	}
}
