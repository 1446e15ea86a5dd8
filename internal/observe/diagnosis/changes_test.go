package diagnosis

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func TestARollIsANoteAndNoWarning(t *testing.T) {
	c := cluster()
	c.Workers.Revisions = []adminapi.Revision{{Model: "m", ID: "old", Share: 0.25}, {Model: "m", ID: "new", Share: 0.75}, {Model: "other", ID: "x"}}
	for i := range c.Workers.Workers {
		c.Workers.Workers[i].Mismatch = []string{"weights"}
	}
	c.Workers.Workers[1].State = adminapi.Draining
	d := FromCluster(c).Diagnosis
	want := []string{"d1 is draining.", "m has 2 revisions, which differ in weights. Of new requests, old gets 25% and new gets 75%."}
	if len(d.Warnings) > 0 || !slices.Equal(d.Notes, want) {
		t.Errorf("got the warnings %q and the notes %q", d.Warnings, d.Notes)
	}
}

func TestAPauseIsNoShortageOfWorkers(t *testing.T) {
	c := cluster()
	c.Workers.Controls = []adminapi.Control{{Model: "m", Pause: &adminapi.Pause{Mode: adminapi.PauseRetract, LimitSeconds: 600}}}
	c.Workers.Models = []adminapi.Model{{Name: "m", Queued: 7}}
	for i := range c.Workers.Workers {
		c.Workers.Workers[i].State, c.Workers.Workers[i].StateDetail = adminapi.Cordoned, feature.StatePaused
	}
	if d := FromCluster(c).Diagnosis; d.Bottleneck != Paused || !strings.Contains(d.Summary, "7 requests are held") || len(d.Warnings) > 0 {
		t.Errorf("got %+v", d)
	}
}

func TestAnUpdateShowsItsProgressAndTheWorkerThatCannotFollow(t *testing.T) {
	c := cluster()
	c.Workers.Controls = []adminapi.Control{{Model: "m", Weights: &adminapi.WantedWeights{Path: "/w/2", Version: "v2"}}}
	workers := c.Workers.Workers
	workers[0].WeightVersion = "v2"
	workers[1].State, workers[1].StateDetail = adminapi.Draining, feature.StateUpdating
	workers[2].Problem = "cannot take the wanted weights: no such folder"
	d := FromCluster(c).Diagnosis
	if !strings.Contains(d.Notes[0], "v2 from /w/2, which 1 of 3 workers have") || !slices.Equal(d.Warnings, []string{"d2: " + workers[2].Problem + "."}) {
		t.Errorf("got %+v", d)
	}
	c.Workers.Workers = workers[:2]
	if d := FromCluster(c).Diagnosis; d.Bottleneck != Updating {
		t.Errorf("while the only decode worker updates: %+v", d)
	}
}

func TestOfflineWorkAndHeldTimeChangeNothing(t *testing.T) {
	plain := timeline("prefill_forward=0.25 decode_forward=2")
	plain.TTFTSeconds = 0.25
	held := timeline("paused/operator=8 prefill_forward=0.25 paused/operator=16 slow_client=4 decode_forward=2")
	held.TTFTSeconds, held.Stages[2].StartSeconds, held.Stages[3].StartSeconds = 8.25, 9, 25
	offline := timeline("router_queue/decode_pages=30 retracted=9 decode_forward=2")
	offline.ServiceTier = adminapi.Flex
	shed := offline
	shed.Outcome = adminapi.Refused

	want, got := cluster(plain), cluster(held, offline)
	want.SLOTPOT, got.SLOTPOT = 40*time.Millisecond, 40*time.Millisecond
	got.Requests.Refused = []adminapi.Request{shed}
	if got, want := FromCluster(got), FromCluster(want); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}
