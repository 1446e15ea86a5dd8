package diagnosis

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/metrics/page"
)

func TestAShortageOfStateNamesItsFlag(t *testing.T) {
	const want = "because recurrent state has room for only 8 requests: add a decode worker or raise --max-mamba-cache-size"
	for _, wait := range []string{"router_queue/state_slots=2", "decode_prealloc/state_slots=2", "router_queue=2"} {
		c := cluster(timeline(wait + " prefill_forward=0.2 decode_forward=5"))
		for i := range c.Workers.Workers {
			c.Workers.Workers[i].StateSlots = &adminapi.StateSlots{Used: 4}
		}
		if got := FromCluster(c).Diagnosis; got.Bottleneck != StateSlots || !strings.Contains(got.Summary, want) {
			t.Errorf("%s: got %+v", wait, got)
		}
	}
}

func TestFreeSlotsAreNoEvidenceOfAPastShortage(t *testing.T) {
	for used, cited := range map[int]bool{0: false, 4: true} {
		c := cluster(timeline("router_queue/state_slots=2 prefill_forward=0.2 decode_forward=5"))
		for i := range c.Workers.Workers {
			c.Workers.Workers[i].StateSlots = &adminapi.StateSlots{Used: used, Free: 4 - used}
		}
		got := FromCluster(c).Diagnosis
		if got.Bottleneck != StateSlots || strings.Contains(strings.Join(got.Evidence, " "), "of the 8 slots") != cited {
			t.Errorf("with %d slots in use on each worker: got %+v", used, got)
		}
	}
}

func TestSGLangsFullMambaPoolIsNotTakenForItsKV(t *testing.T) {
	p, err := page.Parse(strings.NewReader(`sglang:num_running_reqs{model_name="m"} 10
sglang:num_queue_reqs{model_name="m"} 30
sglang:max_total_num_tokens{model_name="m"} 100000
sglang:token_usage{model_name="m"} 1
sglang:full_token_usage{model_name="m"} 0.1
sglang:mamba_used_tokens{model_name="m"} 30
sglang:mamba_available_tokens{model_name="m"} 0
`))
	if err != nil {
		t.Fatal(err)
	}
	got, err := FromPage(p)
	if err != nil || got.Diagnosis.Bottleneck != StateSlots || got.Pools[0].KVUsage != 0.1 {
		t.Errorf("got %+v, %v", got, err)
	}
	if summary := got.Diagnosis.Summary; !strings.Contains(summary, "slots of recurrent state are all taken") {
		t.Errorf("30 slots hold 10 requests here, but the summary is %q", summary)
	}
}
