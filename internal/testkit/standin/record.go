package standin

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
)

// The record is bounded, since a benchmark sends many long prompts.
const (
	maxRecorded      = 1000
	maxRecordedBytes = 8 << 20
)

// Received is a POST that an engine was sent.
type Received struct {
	Path   string
	Header http.Header
	Body   string
}

// record is what a test can later ask an engine about its clients.
type record struct {
	mu         sync.Mutex
	requests   []Received
	bytes      int
	complaints []string
}

// receive records a request, whose body can then be read again.
func (r *record) receive(request *http.Request) error {
	var body bytes.Buffer
	body.Grow(bytes.MinRead + int(min(max(request.ContentLength, 0), maxRecordedBytes)))
	if _, err := body.ReadFrom(request.Body); err != nil {
		return err
	}
	request.Body = io.NopCloser(&body)

	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.requests) >= maxRecorded || r.bytes > maxRecordedBytes {
		r.bytes -= len(r.requests[0].Body)
		r.requests[0] = Received{}
		r.requests = r.requests[1:]
	}
	r.requests = append(r.requests, Received{Path: request.URL.Path, Header: request.Header.Clone(), Body: body.String()})
	r.bytes += body.Len()
	return nil
}

func (r *record) read() (requests []Received, complaints []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests), slices.Clone(r.complaints)
}

// Complain records, once, a client's mistake that the real engine would let pass in silence.
func (e *Engine) Complain(format string, args ...any) {
	complaint := fmt.Sprintf(format, args...)
	r := &e.record
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.complaints) < maxRecorded && !slices.Contains(r.complaints, complaint) {
		r.complaints = append(r.complaints, complaint)
	}
}
