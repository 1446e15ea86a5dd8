package standin

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// controlPath is where the controls are. No engine has a route there.
const controlPath = "/standin/"

// Handler serves a face's routes, whose POSTs it records, and the controls.
func (e *Engine) Handler(face http.Handler) http.Handler {
	controls := e.controls()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, controlPath) {
			controls.ServeHTTP(w, r)
			return
		}
		if r.Method == http.MethodPost {
			if err := e.record.receive(r); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
		}
		face.ServeHTTP(w, r)
	})
}

func (e *Engine) controls() http.Handler {
	mux := http.NewServeMux()
	handle := func(method, path string, handler func(*http.Request) (any, error)) {
		mux.HandleFunc(method+" "+controlPath+path, func(w http.ResponseWriter, r *http.Request) {
			reply, err := handler(r)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			_ = json.NewEncoder(w).Encode(reply)
		})
	}
	handle(http.MethodPut, "holds/{stage}/{after}", func(r *http.Request) (any, error) {
		after, err := strconv.Atoi(r.PathValue("after"))
		if err == nil {
			e.setHold(Stage(r.PathValue("stage")), true, after)
		}
		return nil, err
	})
	handle(http.MethodDelete, "holds/{stage}", func(r *http.Request) (any, error) {
		e.setHold(Stage(r.PathValue("stage")), false, 0)
		return nil, nil
	})
	handle(http.MethodPut, "slowdown/{factor}", func(r *http.Request) (any, error) {
		factor, err := strconv.ParseFloat(r.PathValue("factor"), 64)
		if err != nil || !(factor > 0) {
			return nil, fmt.Errorf("the slowdown is %q, and must be a positive number", r.PathValue("factor"))
		}
		e.setSlowdown(factor)
		return nil, nil
	})
	handle(http.MethodGet, "state", func(*http.Request) (any, error) { return e.state(), nil })
	handle(http.MethodGet, "requests", func(*http.Request) (any, error) {
		requests, _ := e.record.read()
		return requests, nil
	})
	handle(http.MethodGet, "complaints", func(*http.Request) (any, error) {
		_, complaints := e.record.read()
		return complaints, nil
	})
	return mux
}

// Control is a test's hand on a stand-in, in this process or another.
type Control struct {
	// URL is the engine's own.
	URL string
}

// Freeze stops the step loop: no token comes, no abort is seen, and the gauges stand still.
// HTTP still answers.
func (c Control) Freeze() error { return c.Hold(everything) }

// Thaw ends Freeze.
func (c Control) Thaw() error { return c.Release(everything) }

// Hold makes requests wait in a stage until Release. For Decode, that is after one token.
func (c Control) Hold(stage Stage) error { return c.hold(stage, 1) }

// HoldAfter holds each request in stage Decode once it has so many tokens.
func (c Control) HoldAfter(tokens int) error { return c.hold(Decode, tokens) }

func (c Control) hold(stage Stage, after int) error {
	return c.call(http.MethodPut, fmt.Sprintf("holds/%s/%d", url.PathEscape(string(stage)), after), nil)
}

// Release ends a hold.
func (c Control) Release(stage Stage) error {
	return c.call(http.MethodDelete, "holds/"+url.PathEscape(string(stage)), nil)
}

// SetSlowdown replaces the factor on the time of steps and transfers, from the next one on.
func (c Control) SetSlowdown(factor float64) error {
	return c.call(http.MethodPut, fmt.Sprintf("slowdown/%g", factor), nil)
}

// State returns the engine's queues and pages.
func (c Control) State() (state State, err error) {
	err = c.call(http.MethodGet, "state", &state)
	return state, err
}

// Requests returns the latest POSTs that the engine was sent, oldest first.
func (c Control) Requests() (requests []Received, err error) {
	err = c.call(http.MethodGet, "requests", &requests)
	return requests, err
}

// Complaints returns the clients' mistakes that the real engine would have let pass in silence.
func (c Control) Complaints() (complaints []string, err error) {
	err = c.call(http.MethodGet, "complaints", &complaints)
	return complaints, err
}

// controlClient keeps no connection, which a restart of the engine would break.
var controlClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func (c Control) call(method, path string, reply any) error {
	request, err := http.NewRequest(method, c.URL+controlPath+path, nil)
	if err != nil {
		return err
	}
	response, err := controlClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s %s: %s: %s", method, request.URL, response.Status, body)
	case reply == nil:
		return nil
	}
	return json.Unmarshal(body, reply)
}
