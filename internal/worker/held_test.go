package worker

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestPagesOfAnEndedTransferAreHeldUntilItsIOReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempt := &Attempt{worker: &Worker{}}
		ctx, cancel := context.WithCancel(t.Context())
		attempt.Transferring(ctx)()
		done := attempt.Transferring(ctx)
		for i, step := range []func(){func() {}, cancel, done} {
			step()
			synctest.Wait()
			if got := attempt.worker.heldTransfers.Load(); got != int64(i%2) {
				t.Errorf("after step %d, %d are held", i, got)
			}
		}
	})
}
