package placement

import (
	"math"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// Until a step has been measured anywhere, these stand in. Nothing is refused on them.
	guessedPrefillToken = 1e-4
	guessedDecodeStep   = 1e-2
	// linkMemory is how long a link is shunned for a slow transfer before it is tried again.
	linkMemory = 20
)

// costs is what has been learnt of one worker.
type costs struct {
	fleet *fleet
	// prefill has the terms step, token and query-key pair; decode has step, sequence and context token.
	prefill, decode fit
	// overhead is the part of TTFT that is spent outside the engine.
	overhead median
	// links are a decode worker's, by prefill worker.
	links map[*worker]link
}

// link sums the recent transfers between two workers.
type link struct{ bytes, seconds, updated float64 }

// fleet is what is learnt over all workers. It stands in for one that has not been measured.
type fleet struct {
	prefill, decode fit
	link            link
	lengths         lengths
	// prompt is the mean size of the recent requests' prefills, and promptTokens their whole length.
	prompt       terms
	promptTokens float64
	requests     float64
	chunkTokens  int
	// tpot is the limit of the last request that had one.
	tpot float64
	// fastest is the prefill costs of the fastest worker, as of the last survey.
	fastest terms
}

func newCosts(f *fleet) costs {
	return costs{
		fleet:   f,
		prefill: fit{main: 1, longMemory: 256, shortMemory: 4},
		decode:  fit{main: 0, longMemory: 4096, shortMemory: 32},
		links:   map[*worker]link{},
	}
}

func newFleet() fleet {
	blank := newCosts(nil)
	f := fleet{prefill: blank.prefill, decode: blank.decode, lengths: newLengths(), chunkTokens: math.MaxInt32}
	f.prefill.shortMemory = 32
	f.prefill.current[1], f.decode.current[0] = guessedPrefillToken, guessedDecodeStep
	f.fastest = f.prefill.current
	return f
}

func (f *fleet) noteRequest(r *request) {
	const memory = 256
	f.requests = min(f.requests+1, memory)
	for i, size := range prefillSizes(r.bestCached, r.Tokens, f.chunkTokens) {
		f.prompt[i] += (size - f.prompt[i]) / f.requests
	}
	f.promptTokens += (float64(r.Tokens) - f.promptTokens) / f.requests
	if r.SLO.TPOT > 0 {
		f.tpot = r.SLO.TPOT.Seconds()
	}
}

// work is the time that r's prefill takes at best.
func (f *fleet) work(r *request) float64 {
	return f.fastest.dot(prefillSizes(r.bestCached, r.Tokens, f.chunkTokens))
}

func (f *fleet) meanWork() float64 { return max(f.fastest.dot(f.prompt), 1e-6) }

// prefillSizes counts the steps, tokens and query-key pairs between two positions of a prompt.
func prefillSizes(from, to, chunk int) terms {
	tokens := float64(to - from)
	return terms{math.Ceil(tokens / float64(chunk)), tokens, tokens * float64(from+to+1) / 2}
}

func (c *costs) learn(now float64, step *batonv1.StepReport) {
	seconds := float64(step.GetDurationNanos()) / 1e9
	decoding := terms{0, float64(step.GetDecodeSequences()), float64(step.GetDecodeContextTokens())}
	switch {
	case seconds <= 0:
	case step.GetPrefillTokens() > 0:
		seconds = max(seconds-c.decodeCosts().dot(decoding), seconds/8)
		sizes := terms{1, float64(step.GetPrefillTokens()), float64(step.GetPrefillPairs())}
		c.prefill.add(now, sizes, seconds)
		c.fleet.prefill.add(now, sizes, seconds)
	case step.GetDecodeSequences() > 0:
		decoding[0] = 1
		c.decode.add(now, decoding, seconds)
		c.fleet.decode.add(now, decoding, seconds)
	}
}

func (c *costs) prefillCosts() terms {
	if c.prefill.measured() {
		return c.prefill.current
	}
	return c.fleet.prefill.current
}

func (c *costs) decodeCosts() terms {
	if c.decode.measured() {
		return c.decode.current
	}
	return c.fleet.decode.current
}

// prefillTime is the time to compute a prompt between two positions. On a decode worker
// each chunk shares its step with the running streams.
func (w *worker) prefillTime(from, to int) float64 {
	costs := w.prefillCosts()
	if w.Role == stage.Decode {
		costs[0] += w.decodeCosts().dot(terms{0, float64(w.reported.running), float64(w.reported.runningTokens)})
	}
	return costs.dot(prefillSizes(from, to, w.chunkTokens()))
}

// timeToFirstToken predicts the time from dispatching r here to its first token.
func (w *worker) timeToFirstToken(now float64, r *request, cached int) float64 {
	wait := w.backlog.remaining(now)
	if wait == 0 && w.Role == stage.Decode && w.reported.running > 0 {
		wait = w.stepTime(nil) / 2
	}
	// The handshake runs while the worker is busy.
	return max(wait, w.overhead.value) + w.prefillTime(cached, r.Tokens)
}

// stepTime predicts a decode step once all that was placed here is running, and joining too
// unless it is nil.
func (w *worker) stepTime(joining *request) float64 { return w.decodeCosts().dot(w.stepSizes(joining)) }

func (w *worker) stepSizes(joining *request) terms {
	// Shared prefixes are stored once, but each sequence reads them.
	sequences, context := w.sequences(), max(w.kvTokens(), w.reported.runningTokens+w.unseenTokens)
	if joining != nil {
		sequences, context = sequences+1, context+joining.Tokens
	}
	return terms{1, float64(sequences), float64(context)}
}

func (c *costs) learnLink(now float64, from *worker, transfer *batonv1.Transfer) {
	if transfer.GetBytes() > 0 && transfer.GetActiveNanos() > 0 {
		c.links[from] = c.links[from].with(now, transfer, 0.7)
		c.fleet.link = c.fleet.link.with(now, transfer, 0.98)
	}
}

func (l link) with(now float64, transfer *batonv1.Transfer, keep float64) link {
	if now-l.updated > linkMemory {
		keep = 0
	}
	return link{keep*l.bytes + float64(transfer.GetBytes()), keep*l.seconds + float64(transfer.GetActiveNanos())/1e9, now}
}

// transferTail predicts how long after its first token r's KV is complete here. Bytes move
// while the prefill computes, and a link that is unknown is taken to keep up.
func (w *worker) transferTail(now float64, r *request, from *worker, computeTime float64) float64 {
	l, known := w.links[from]
	if !known || now-l.updated > linkMemory {
		return 0
	}
	bytes := float64(r.Tokens-w.cachedTokens(r)) * float64(w.KVBytesPerToken)
	return max(0, bytes*l.seconds/l.bytes-computeTime)
}
