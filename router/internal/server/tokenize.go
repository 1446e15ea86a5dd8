package server

import (
	"net/http"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/budget"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/reply"
)

// withTokens reads a body into token ids, and then spells a reply from those alone, so that
// a client that is slow to read it keeps nobody from parsing.
func (s *Server) withTokens(read func(body []byte) (*fleet.Revision, []int32, error), spell func(*reply.Writer, *fleet.Revision, []int32)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var revision *fleet.Revision
		var tokens []int32
		hold := s.budgets.replies.Open(budget.Claim{Owner: ownerOf(r)})
		defer hold.Resize(0)
		err := s.withBody(w, r, func(body []byte) (err error) {
			if revision, tokens, err = read(body); err == nil && !hold.Resize(4*int64(cap(tokens))) {
				return outOfMemory("more replies of this size")
			}
			return err
		})
		if err == nil {
			sendJSON(w, hold, func(out *reply.Writer) { spell(out, revision, tokens) })
		}
		return err
	}
}

func (s *Server) tokenize(body []byte) (*fleet.Revision, []int32, error) {
	req, err := api.ParseTokenize(body)
	if err != nil {
		return nil, nil, err
	}
	revision, err := s.Fleet.Lookup(req.Model)
	if err != nil {
		return nil, nil, err
	}
	tokens, err := generate.Tokenize(revision, req.Input)
	return revision, tokens, err
}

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
