package failover

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// State is how far an attempt has come. It moves only along these arrows:
//
//	Running → Complete
//	Running → Cut
//	Running → Suspended
//	Running → Failed
//	Running → Doubtful → Failed
type State int

// The states.
const (
	// Running is the only state in which tokens are taken.
	Running State = iota
	// Complete means that the answer is whole, and that the workers know it.
	Complete
	// Cut means that the answer is whole, and that they do not, as after a stop string.
	Cut
	// Suspended means that the router has given the workers back, and will go on later.
	Suspended
	// Doubtful means that the transfer has failed. The other worker's stream may yet show
	// that the link is not to blame, because that worker died or is draining.
	Doubtful
	Failed
)

const (
	// linger lets the streams end by themselves. That brings in the last stages, and lets
	// the workers keep their KV connection.
	linger = time.Second
	// secondOpinion is how long a doubtful attempt waits for its other stream.
	secondOpinion = 100 * time.Millisecond
)

// Grace is how long the streams are still read once an attempt has left Running for this state.
func (s State) Grace() time.Duration {
	switch s {
	case Complete:
		return linger
	case Doubtful:
		return secondOpinion
	}
	return 0
}

// Attempt follows the one or two streams of one try at a sequence.
type Attempt struct {
	sequence *Sequence
	route    placement.Route
	state    State
	// loss is set in the states Doubtful and Failed, and in no other.
	loss *Loss

	// taken counts the tokens that the attempt has added to the sequence.
	taken   int
	onTrial bool
	// handedOff is the prefill worker's word that the KV is across, and decodeHasKV the
	// proof: a token from the decode worker. Either may come first.
	handedOff, decodeHasKV bool
	lastEvent              time.Time
}

// State is the present state.
func (a *Attempt) State() State { return a.state }

// Taken counts the attempt's new tokens.
func (a *Attempt) Taken() int { return a.taken }

// Loss is nil unless the attempt has failed. It is final once the streams are closed.
func (a *Attempt) Loss() *Loss { return a.loss }

// Uptake is what to do about an event.
type Uptake struct {
	// Tokens counts the event's last tokens, which are new. Those before them came from
	// the other worker already, since both send the first token.
	Tokens int
	// Piece says that the event's piece of a reply is to be passed on.
	Piece bool
	// Cleared says that they end the sequence's trial.
	Cleared bool
	// Last says that no token will follow, even if the answer is short of its limit: the
	// worker's pool may be too small for the rest.
	Last bool
}

// Adds reports whether Take would find new tokens in the event.
func (a *Attempt) Adds(event *batonv1.AttemptEvent) bool {
	position, next := int(event.GetPosition()), a.sequence.length
	return a.state == Running && position <= next && next < position+len(event.GetTokens())
}

// Take is told of each event. An error is the worker's, and must end its stream.
func (a *Attempt) Take(from stage.Role, event *batonv1.AttemptEvent, now time.Time) (Uptake, error) {
	a.lastEvent = now
	if from == stage.Prefill && event.GetResult() == batonv1.Result_RESULT_HANDED_OFF {
		a.handedOff = true
	}
	if a.state != Running {
		return Uptake{}, nil
	}
	s := a.sequence
	if s.replied || event.GetReply() != nil {
		return a.takeReply(from, event), nil
	}
	var up Uptake
	if count := len(event.GetTokens()); count > 0 {
		position := int(event.GetPosition())
		if position > s.length {
			return Uptake{}, fmt.Errorf("the worker sent position %d while %d is next", position, s.length)
		}
		a.decodeHasKV = a.decodeHasKV || from == stage.Decode
		up.Tokens = max(0, position+count-s.length)
	}
	a.taken += up.Tokens
	s.length += up.Tokens
	if a.onTrial && a.taken >= clearedAfter {
		a.onTrial = false
		up.Cleared = true
	}
	up.Last = from == stage.Decode && event.GetResult() == batonv1.Result_RESULT_LENGTH && s.length > s.promptLength
	return up, nil
}

// takeReply follows a forwarded request from the first piece of its reply on.
func (a *Attempt) takeReply(from stage.Role, event *batonv1.AttemptEvent) Uptake {
	up := Uptake{
		Piece: event.GetReply() != nil, Cleared: a.onTrial,
		Last: from == stage.Decode && event.GetResult() == batonv1.Result_RESULT_REPLIED,
	}
	a.sequence.replied, a.decodeHasKV, a.onTrial = true, true, false
	a.taken = max(a.taken, int(event.GetUsage().GetCompletionTokens()))
	return up
}

// Finish is told that the tokens just taken make the answer whole. How is Complete or Cut.
func (a *Attempt) Finish(how State) { a.state = how }

// Suspend is told that the router ends the attempt through no fault of its workers. It does
// not undo a failure.
func (a *Attempt) Suspend() {
	if a.state == Running {
		a.state = Suspended
	}
}

// StreamEnded is told of the end of each stream that the router did not close itself.
func (a *Attempt) StreamEnded(end StreamEnd) {
	if !a.suffersFrom(end) {
		return
	}
	loss := a.lossFrom(end)
	// A broken transfer names no culprit, so any other fault is the better account.
	if a.loss == nil || a.loss.Fault == Broken && loss.Fault != Broken {
		a.loss = loss
	}
	if a.state == Running && a.route.Prefill != "" && end.transferFailed() {
		a.state = Doubtful
	} else {
		a.state = Failed
	}
}

func (a *Attempt) suffersFrom(end StreamEnd) bool {
	switch {
	case a.state == Complete || a.state == Cut || a.state == Suspended:
		return false
	case end.Role == stage.Decode:
		return true
	case a.handedOff && errors.Is(end.Err, io.EOF):
		return false
	}
	return !a.decodeHasKV
}

func (a *Attempt) lossFrom(end StreamEnd) *Loss {
	loss := &Loss{Role: end.Role, Worker: a.route.Decode, Fault: end.Fault(), Message: end.Message(), Since: end.At}
	if end.Role == stage.Prefill {
		loss.Worker = a.route.Prefill
	}
	if loss.Fault != Lost {
		return loss
	}
	loss.Since, loss.mayHaveDied = a.lastEvent, !end.Silent && !end.NeverOpened
	if end.LastReport.After(a.lastEvent) {
		loss.Since = end.LastReport
	}
	if end.NeverOpened {
		// The worker was gone before it could see the request, so the request did not kill it.
		loss.Fault = Declined
	}
	return loss
}
