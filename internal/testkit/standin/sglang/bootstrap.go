package sglang

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

var errAbortedByDecode = errors.New("aborted by decode-side abort notification")

// route is what a decode engine must agree with.
type route struct{ PageSize int }

// destination is a decode engine's word that it has pages for so many tokens.
type destination struct{ Tokens int }

// delivery is the KV and what goes with it, unless it has a Failure.
type delivery struct {
	KV      standin.KV
	First   int32
	Cached  int
	Failure string
}

// room is where the two halves of a request meet. Either may come first.
type room struct {
	// joined is closed once a decode engine has given its destination, and gone once that has died.
	joined, gone chan struct{}
	destination  destination
	delivered    chan delivery
	// open ends when the decode engine aborts.
	open  context.Context
	abort context.CancelCauseFunc

	// The bootstrap's lock guards these.
	hasPrefill, hasDecode bool
}

// bootstrap is a prefill engine's second port.
type bootstrap struct {
	port   int
	server *http.Server
	mu     sync.Mutex
	rooms  map[int64]*room
}

func listen(host string, port, pageSize int) (*bootstrap, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	b := &bootstrap{port: listener.Addr().(*net.TCPAddr).Port, rooms: map[int64]*room{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /route", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, route{pageSize}) })
	mux.HandleFunc("POST /rooms/{room}", b.join)
	mux.HandleFunc("DELETE /rooms/{room}", b.abort)
	b.server = &http.Server{Handler: mux}
	go func() { _ = b.server.Serve(listener) }() // it ends with close
	return b, nil
}

func (b *bootstrap) close() { _ = b.server.Close() }

// find needs the lock.
func (b *bootstrap) find(number int64) *room {
	if b.rooms[number] == nil {
		m := &room{joined: make(chan struct{}), gone: make(chan struct{}), delivered: make(chan delivery, 1)}
		m.open, m.abort = context.WithCancelCause(context.Background())
		b.rooms[number] = m
	}
	return b.rooms[number]
}

// enter is the prefill request's arrival. It returns nil if the room has one already.
func (b *bootstrap) enter(number int64) *room {
	b.mu.Lock()
	defer b.mu.Unlock()
	m := b.find(number)
	if m.hasPrefill {
		return nil
	}
	m.hasPrefill = true
	return m
}

// leave forgets a room. A decode engine that joins later waits in vain.
func (b *bootstrap) leave(number int64, last delivery) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rooms[number].delivered <- last
	delete(b.rooms, number)
}

func roomNumber(r *http.Request) int64 {
	number, _ := strconv.ParseInt(r.PathValue("room"), 10, 64) // only a stand-in calls
	return number
}

// join answers a decode engine with the delivery, however long that takes.
func (b *bootstrap) join(w http.ResponseWriter, r *http.Request) {
	var to destination
	if err := readJSON(r, &to); err != nil {
		writeError(w, err)
		return
	}
	b.mu.Lock()
	m := b.find(roomNumber(r))
	taken := m.hasDecode
	m.hasDecode = true
	b.mu.Unlock()
	if taken {
		writeJSON(w, http.StatusOK, delivery{Failure: "the bootstrap room is in use"})
		return
	}
	m.destination = to
	close(m.joined)
	select {
	case last := <-m.delivered:
		_ = json.NewEncoder(w).Encode(last)
	case <-r.Context().Done():
		close(m.gone)
	}
}

// abort is lost on a prefill request that has not come yet.
func (b *bootstrap) abort(_ http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	number := roomNumber(r)
	if m := b.rooms[number]; m != nil && m.hasPrefill {
		m.abort(errAbortedByDecode)
	} else {
		delete(b.rooms, number)
	}
}
