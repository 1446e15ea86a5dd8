package server

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestABodyOfUnknownLengthTakesMemoryInProportion(t *testing.T) {
	s := New(Config{MaxBodyBytes: 32 << 20})
	for _, size := range []int{100, smallRequest, smallRequest + 1, 10 * smallRequest} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", io.MultiReader(strings.NewReader(strings.Repeat(" ", size))))
		var got []byte
		err := s.withBody(httptest.NewRecorder(), request, func(body []byte) error {
			got = body
			return nil
		})
		if err != nil || len(got) != size || cap(got) > 3*size+1024 {
			t.Errorf("a body of %d bytes was read as %d, in a buffer of %d: %v", size, len(got), cap(got), err)
		}
	}
}
