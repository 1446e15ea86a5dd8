package relay

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

// IsStream reports whether the first piece of a reply starts an event stream.
func IsStream(first *batonv1.Reply) bool {
	return first.GetStatus() == http.StatusOK && strings.HasPrefix(first.GetContentType(), "text/event-stream")
}

// takeReply handles an event of a forwarded request.
func (a *attempt) takeReply(sink ReplySink, from *side, event *batonv1.AttemptEvent, now time.Time) error {
	piece := event.GetReply()
	if from.role == stage.Prefill && piece != nil {
		return errors.New("a prefill worker sent a reply")
	}
	// A reply that is not streamed comes at the end, which tells placement nothing of the prefill.
	if !a.began && (IsStream(piece) || event.GetOpen().GetStage() == string(stage.DecodeForward)) {
		a.lease.Prefilled()
	}
	if piece != nil && !a.began && a.core.State() == failover.Running {
		if status := piece.GetStatus(); status < 200 || status > 599 {
			return fmt.Errorf("it sent a reply with the status %d", status)
		}
		if !a.lease.Bind() {
			a.suspend()
			return nil
		}
	}
	up, err := a.core.Take(from.role, event, now)
	if err != nil {
		return err
	}
	if up.Cleared {
		a.lease.Cleared()
	}
	if up.Piece {
		sink.Piece(piece)
		if !a.began {
			a.began, a.atypical = true, piece.GetStatus() != http.StatusOK || a.Placement.Unsplit
			sink.Counted(a.usage)
		}
	}
	if up.Last {
		a.finish(failover.Complete)
	}
	return nil
}
