package server

import (
	"net/http"
	"strings"
	"time"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/reply"
)

// withTokens reads a body into token ids, and then spells a reply from those alone, so that
// a client that is slow to read it keeps nobody from parsing. What Baton cannot answer goes to the
// model's attached engines, if it has any.
func (s *Server) withTokens(read func(body []byte) (*fleet.Revision, []int32, error), spell func(*reply.Writer, *fleet.Revision, []int32)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var revision *fleet.Revision
		var tokens []int32
		hold := s.budgets.replies.Open(budget.Claim{Owner: ownerOf(r)})
		defer hold.Resize(0)
		var forwarded *exchange
		err := s.withTimedBody(w, r, func(body []byte, arrived time.Time) (err error) {
			if revision, tokens, err = read(body); err != nil {
				forwarded, err = s.forwardTokenizing(w, r, body, arrived, err)
			} else if !hold.Resize(4 * int64(cap(tokens))) {
				return outOfMemory("more replies of this size")
			}
			return err
		})
		switch {
		case err != nil:
			return err
		case forwarded != nil:
			return forwarded.respond()
		}
		sendJSON(w, hold, func(out *reply.Writer) { spell(out, revision, tokens) })
		return nil
	}
}

// forwardTokenizing accepts a request for an engine to answer, or else returns Baton's refusal.
func (s *Server) forwardTokenizing(w http.ResponseWriter, r *http.Request, body []byte, arrived time.Time, refusal error) (*exchange, error) {
	if model, err := api.ModelOf(body); err != nil || !s.Fleet.Forwards(model) {
		return nil, refusal
	}
	e, err := s.newExchange(w, r, &reply.API{Route: api.Route{Path: strings.Clone(r.URL.Path), Work: api.Tokenizing}})
	if err != nil {
		return nil, err
	}
	e.reason = reasonOf(refusal)
	return e, e.accept(body, arrived)
}

// tokenizer reads the bodies of one route into the tokens of their prompts.
func (s *Server) tokenizer(parse func([]byte) (*api.Tokenize, error)) func([]byte) (*fleet.Revision, []int32, error) {
	return func(body []byte) (*fleet.Revision, []int32, error) {
		req, err := parse(body)
		if err != nil {
			return nil, nil, err
		}
		return s.tokenize(req)
	}
}

func (s *Server) tokenize(req *api.Tokenize) (*fleet.Revision, []int32, error) {
	revision, err := s.Fleet.Lookup(req.Model)
	if err != nil {
		return nil, nil, err
	}
	if req.Ignored != "" && revision.Attached() {
		return nil, nil, &generate.MustForward{Reason: "Baton does not read " + req.Ignored}
	}
	tokens, err := generate.Tokenize(revision, req.Input)
	return revision, tokens, err
}

func spellCount(w *reply.Writer, _ *fleet.Revision, tokens []int32) { w.Counted(tokens) }

func spellTokens(w *reply.Writer, revision *fleet.Revision, tokens []int32) {
	w.Tokenized(tokens, revision.Limits().Sequence)
}

func (s *Server) detokenize(body []byte) (*fleet.Revision, []int32, error) {
	req, err := api.ParseDetokenize(body)
	if err != nil {
		return nil, nil, err
	}
	revision, err := s.Fleet.Lookup(req.Model)
	if err != nil {
		return nil, nil, err
	}
	if err := generate.CheckText(revision, api.Input{}); err != nil {
		return nil, nil, err
	}
	if err := generate.CheckTokens(revision, "tokens", req.Tokens); err != nil {
		return nil, nil, err
	}
	// A few bytes of id can stand for a hundred of text.
	var size int64
	for _, token := range req.Tokens {
		size += int64(len(revision.Text.Tokenizer.Bytes(token)))
	}
	if size > s.MaxBodyBytes {
		return nil, nil, api.Invalid("tokens", "tokens stand for %d bytes of text, and the limit is %d (--max-body-bytes)", size, s.MaxBodyBytes)
	}
	return revision, req.Tokens, nil
}

func spellText(w *reply.Writer, revision *fleet.Revision, tokens []int32) {
	w.Detokenized(tokens, revision.Text.Tokenizer)
}
