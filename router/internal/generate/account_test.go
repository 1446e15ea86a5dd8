package generate

import (
	"fmt"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

func TestTheLogNamesTheLongestWaitOfARepeatedStage(t *testing.T) {
	got := fmt.Sprint(stageAttrs([]stage.Span{
		{Stage: stage.PrefillWaiting, Duration: time.Second, WaitedFor: stage.BatchSlots},
		{Stage: stage.PrefillForward, Duration: time.Second},
		{Stage: stage.PrefillWaiting, Duration: 5 * time.Second, WaitedFor: stage.PrefillPages},
		{Stage: stage.PrefillWaiting, Duration: time.Second, WaitedFor: stage.BatchSlots},
	}))
	if want := "[seconds=[prefill_waiting=7 prefill_forward=1] waited_for=[prefill_waiting=prefill_pages]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
