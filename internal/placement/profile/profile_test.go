package profile

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
)

func saved(t testing.TB) string {
	data, err := os.ReadFile("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestVersion1StaysReadable(t *testing.T) {
	want := Profile{Version: 1, Name: "small", KVBytesPerToken: 23040, LinkBytesPerSecond: 2e9, Prefill: []Worker{}, Decode: []Worker{{
		ID: "decode-1", PageSize: 16, KVTokens: 32768, MaxSequenceTokens: 8192, ChunkTokens: 512, MaxRunningRequests: 64,
		Seconds: Costs{Request: 0.001, PrefillStep: 0.01, PrefillToken: 0.002, PrefillPair: 3e-7, DecodeStep: 0.02, DecodeSequence: 0.003, ContextToken: 4e-6},
	}}}
	for _, text := range []string{saved(t), "\ufeff" + strings.ReplaceAll(saved(t), "\n", "\r\n")} {
		if got, err := Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestBuiltInProfileSurvivesSaving(t *testing.T) {
	want, _ := Open(H100Llama8B)
	for _, want.Engine = range []*Engine{nil, VLLM(), SGLang()} {
		data, _ := json.Marshal(want)
		if got, err := Parse(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
		// Release 3e08e8c refuses fields that it does not know.
		if want.Engine == nil && (strings.Contains(string(data), "engine") || strings.Contains(string(data), "link_seconds")) {
			t.Errorf("a profile of Baton's own workers has new fields: %s", data)
		}
	}
}

func TestBadProfilesAreRefusedByName(t *testing.T) {
	for want, edits := range map[string][]string{
		"has version 2":                   {`"version": 1`, `"version": 2`, `"small"`, "3"},
		"not a profile":                   {`"version": 1,`, ``},
		"line 3":                          {`"small"`, `small`},
		"kv_tokens must be digits alone":  {`32768`, `3.2e4`},
		"line 20: ":                       {`0.02,`, `"20ms",`},
		"page_size":                       {`"page_size": 16`, `"page_size": 0`},
		"between 0 and 3600":              {`0.003`, `-0.003`},
		"no decode worker":                {`"decode": [`, `"decode": [], "other": [`},
		"decode[0]: it has no prefill co": {`"prefill_`, `"other_`},
		`unknown field "context_tokens"`:  {`"context_token"`, `"context_tokens"`},
		`unknown field "link_bytes"`:      {`"link_bytes_per_second"`, `"link_bytes"`},
		`engine.kind is "tgi"`:            {`"version": 1,`, `"version": 1, "engine": {"kind": "tgi"},`},
		"must be true or false":           {`"version": 1,`, `"version": 1, "engine": {"kind": "vllm", "serial_handoff": 1},`},
		"link_seconds_per_token is -1":    {`"version": 1,`, `"version": 1, "link_seconds_per_token": -1,`},
		`unknown field "gpus"`:            {`"id"`, `"gpus": 2, "id"`},
	} {
		if _, err := Parse([]byte(strings.NewReplacer(edits...).Replace(saved(t)))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Open("h200"); err == nil || !strings.Contains(err.Error(), H100Llama8B) {
		t.Errorf("an unknown name gave %v", err)
	}
}
