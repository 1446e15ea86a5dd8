package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/internal/hf/text"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/format"
)

// Revision is all that the router takes from a worker in order to plan a request. It never
// changes. Workers of one pool may differ in it, since generation defaults and the name of
// the weights are no part of a fingerprint.
type Revision struct {
	// ID is equal among workers that would give a request the same answer.
	ID    string
	Model *batonv1.Model
	// Engine is nil for Baton's own workers.
	Engine *batonv1.Engine
	// Text is nil if every request must be forwarded.
	Text *text.Model
	// Format is nil unless Text has a chat template.
	Format *format.Model
	// Grammars checks the constraints of its requests.
	Grammars *grammar.Checker
	PageSize int
	// LongestToken is in bytes.
	LongestToken int
	Created      time.Time

	pool *pool
	// textDigest names the files that Text was loaded from.
	textDigest string
	// computes names what the logits depend on, apart from a worker's arithmetic.
	computes string
}

// Limits are those of a pool's roomiest decode worker.
type Limits struct {
	// Sequence is less than Context when the KV pool cannot hold a whole context.
	Context, Sequence int
}

// Limits returns the longest sequence that can be served.
func (r *Revision) Limits() Limits {
	r.pool.fleet.mu.Lock()
	defer r.pool.fleet.mu.Unlock()
	return r.pool.limits
}

// CountWorkers counts the pool's workers that could now take a request that needs a feature,
// and all that lack the feature.
func (r *Revision) CountWorkers(name string) (with, without int) {
	r.pool.fleet.mu.Lock()
	defer r.pool.fleet.mu.Unlock()
	for _, w := range r.pool.workers {
		switch {
		case !slices.Contains(w.features, name):
			without++
		case w.takes(demand{features: feature.Set{name}}):
			with++
		}
	}
	return with, without
}

// Attached reports whether the workers stand in front of other engines.
func (r *Revision) Attached() bool { return r.Engine != nil }

func newRevision(p *pool, worker *batonv1.DescribeResponse, files *textFiles) *Revision {
	model, engine := worker.GetModel(), worker.GetEngine()
	identity := []any{p.digest}
	if files.model != nil {
		defaults, _ := json.Marshal(files.model.Generation) // it was read from JSON
		identity = append(identity, defaults, files.model.Generation.EOS)
	}
	identity = append(identity, model.GetWeightVersion())
	if calls, reasoning := model.GetToolCallParser(), model.GetReasoningParser(); calls+reasoning != "" {
		identity = append(identity, "calls:"+calls, "reasoning:"+reasoning)
	}
	if engine.GetForwardChats() != "" {
		identity = append(identity, "forwards chats")
	}
	if engine.GetForwardParts() != "" {
		identity = append(identity, "forwards parts")
	}
	// The layout of pages changes no logit.
	logits := proto.CloneOf(model.GetFingerprint())
	if logits != nil {
		logits.KvLayout = ""
	}
	return &Revision{
		ID:    shortDigest(identity...),
		Model: model, Engine: engine, Text: files.model, Format: files.format, Grammars: &files.grammars,
		PageSize: p.pageSize, LongestToken: files.longestToken, Created: p.created,
		pool: p, textDigest: files.digest, computes: fingerprint.Digest(logits, 0),
	}
}

func shortDigest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return hex.EncodeToString(sum[:6])
}

func limitsOf(description *batonv1.DescribeResponse) Limits {
	return Limits{
		Context:  int(description.GetModel().GetContextLength()),
		Sequence: int(description.GetCapacity().GetMaxSequenceTokens()),
	}
}
