package history

import (
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func TestAFloodOfRefusalsHidesNoOtherRequest(t *testing.T) {
	var h History
	h.Begin(nil)(adminapi.Request{ID: "failed", Outcome: adminapi.Failed})
	for range 2 * keepRecent {
		h.Begin(nil)(adminapi.Request{ID: "refused", Outcome: adminapi.Refused})
	}
	if all := h.List(keepRecent); len(all.Recent) != 1 || len(all.Failed) != 1 || len(all.Refused) != keepRefused {
		t.Errorf("%d recent, %d failed, %d refused", len(all.Recent), len(all.Failed), len(all.Refused))
	}
	for _, id := range []string{"failed", "refused"} {
		if _, ok := h.Find(id); !ok {
			t.Errorf("%s is forgotten", id)
		}
	}
}

func TestATraceOfLongPromptsKeepsTheLatestWithinItsBound(t *testing.T) {
	var h History
	blocks := make([]uint64, keepBlocks/4)
	for i := range 10 {
		h.AddSequence(Sequence{Arrived: time.Unix(int64(i), 0), Output: i, Blocks: blocks})
	}
	if lines := h.Trace(); len(lines) != 4 || lines[0].OutputLength != 6 {
		t.Errorf("%d lines, of which the first is number %d", len(lines), lines[0].OutputLength)
	}
}
