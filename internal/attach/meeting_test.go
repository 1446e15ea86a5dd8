package attach

import (
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestAJoinMeetsItsAttemptInEitherOrder(t *testing.T) {
	ours := &batonv1.Fingerprint{KvLayout: "vllm"}
	for name, c := range map[string]struct {
		joinAt, attemptAt time.Duration
		theirs            *batonv1.Fingerprint
		want              error
	}{
		"early":        {0, earlyJoinTimeout - 1, ours, nil},
		"late":         {time.Hour, 0, ours, nil},
		"another kind": {0, 0, &batonv1.Fingerprint{KvLayout: "sglang"}, driver.ErrTransfer},
	} {
		synctest.Test(t, func(t *testing.T) {
			var m meetings
			var joining sync.WaitGroup
			g := &guest{fingerprint: c.theirs, ended: make(chan error, 1)}
			joining.Go(func() {
				time.Sleep(c.joinAt)
				if err := m.visit(t.Context(), "a", g); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
			time.Sleep(c.attemptAt)
			met, err := m.host(t.Context(), "a", ours)
			joining.Wait()
			if !errors.Is(err, c.want) || (met == g) != (err == nil) || len(m.rooms) > 0 {
				t.Errorf("%s: got %v, with %d rooms left", name, err, len(m.rooms))
			}
			if err != nil && status.Code(<-g.ended) != codes.FailedPrecondition {
				t.Errorf("%s: the peer was not told", name)
			}
		})
	}
}

func TestJoinsWithoutAttemptsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m meetings
		ends := make(chan codes.Code)
		for i := range maxEarlyJoins + 1 {
			go func() { ends <- status.Code(m.visit(t.Context(), strconv.Itoa(i), &guest{})) }()
		}
		counts := map[codes.Code]int{}
		for range maxEarlyJoins + 1 {
			counts[<-ends]++
		}
		if counts[codes.ResourceExhausted] != 1 || counts[codes.NotFound] != maxEarlyJoins || len(m.rooms) > 0 || m.guests > 0 {
			t.Errorf("they ended with %v, and left %d rooms", counts, len(m.rooms))
		}
	})
}
