package diagnosis

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/observe/stage"
)

func (f *facts) explain(d delay) Diagnosis {
	where := f.stageName(d.stage)
	symptom := fmt.Sprintf("requests wait %s in %s", duration(d.seconds), where)
	if d.seconds == 0 {
		symptom = fmt.Sprintf("%s in %s", plural(f.queued[d.stage], "request waits", "requests wait"), where)
	}
	because, remedy := f.reason(d.root)
	switch {
	case d.stage == stage.Failover && d.root == NoWorkers:
		because, remedy = "workers or their KV links fail under them", `see the reasons in the router's "failing over" log lines`
	case d.stage == stage.DecodeTransfer && d.root == PrefillCompute && f.mean[stage.PrefillForward] == 0:
		// Even with no queue, this stage is as long as a prefill.
		because, remedy = "they are in prefill or in its queue", "if a prefill alone takes much less, add a prefill worker"
	}
	summary := fmt.Sprintf("%s because %s: %s", symptom, because, remedy)
	if d.root == NoWorkers && d.seconds == 0 {
		summary = because + ": " + remedy
	}
	return Diagnosis{
		Bottleneck: d.root, Model: f.model, Stage: where, WaitSeconds: d.seconds,
		Summary: summary, Remedy: remedy, Evidence: f.evidence(d),
	}
}

// stageName avoids Baton's words for a server that has just one queue.
func (f *facts) stageName(s stage.Stage) string {
	if s == stage.PrefillWaiting && !f.server.blames && !f.split {
		return "the queue"
	}
	return string(s)
}

func (f *facts) reason(b Bottleneck) (because, remedy string) {
	addDecode, decodePools := "add a decode worker", "decode KV pool"
	if !f.split && !f.server.blames {
		addDecode, decodePools = "add a replica", "KV pool"
	}
	switch b {
	case NoWorkers:
		return f.workersReason()
	case DecodePages:
		return f.poolReason(decodePools, f.decode, addDecode)
	case PrefillPages:
		return f.poolReason("prefill KV pool", f.prefill, "add a prefill worker")
	case StateSlots:
		because = "the slots of recurrent state are all taken"
		// SGLang may hold several slots for one request.
		if slots := f.decode.StateSlots; slots > 0 && f.server.blames {
			because = "recurrent state has room for only " + plural(slots, "request", "requests")
		}
		return because, addDecode + " or raise --max-mamba-cache-size (if it is set) or --mamba-full-memory-ratio"
	case Link:
		because = "KV transfers are slow"
		if f.transferSeconds > 0 && f.transferBytes > 0 {
			because = fmt.Sprintf("the link carries each transfer at only %s/s", byteSize(f.transferBytes/f.transferSeconds))
		}
		remedy = "give the KV link more bandwidth, or put prefill and decode workers closer together"
		if f.server.blames {
			remedy = "give the KV link more bandwidth (" + f.server.linkFlag + ")"
		}
		if f.server.blames && !f.needsPrefill {
			remedy += " or let decode workers prefill (--local-prefill auto)"
		}
		return because, remedy
	case BatchSlots:
		if f.server.blames {
			return "the decode batches are at their limit", addDecode + " or raise " + f.server.batchFlag
		}
		return "the running batch admits no more, though KV is free", "raise " + f.server.batchFlag + " or " + addDecode
	case DecodeCompute:
		if f.needsPrefill {
			return "decode steps are long", addDecode
		}
		return "decode steps are long", addDecode + ", or lower " + f.server.chunkFlag + " if decode workers prefill"
	}
	if !f.split && !f.server.blames {
		return "prefill compute cannot keep up", "add a replica, split prefill from decode, or raise " + f.server.chunkFlag
	}
	if !f.split && f.server.attached {
		// An engine takes KV from a prefill worker only if it was started to.
		return "prefill compute cannot keep up", addDecode + ", restart the engines as prefill and decode, or raise " + f.server.chunkFlag
	}
	return "prefill compute cannot keep up", "add a prefill worker"
}

func (f *facts) workersReason() (because, remedy string) {
	const noDecode = "no decode worker is ready"
	switch {
	case f.lacksPrefill():
		return "no prefill worker is ready, and the decode engines cannot prefill", "start a prefill engine, and `baton attach` in front of it"
	case f.decode.Workers > 0:
		return "no worker was ready for them", "see why workers restart or fail"
	case f.server.attached && f.cordonedDecode:
		return noDecode, "uncordon one, or attach another engine with `baton attach`"
	case f.server.attached:
		return noDecode, "start a decode engine, and `baton attach` in front of it"
	case f.cordonedDecode:
		return noDecode, "uncordon one, or start another with `baton decode`"
	}
	return noDecode, "start one with `baton decode`"
}

func (f *facts) poolReason(name string, pool Pool, add string) (because, remedy string) {
	is, holds := name+" is", name+" holds"
	if pool.Workers > 1 {
		is, holds = name+"s are", name+"s hold"
	}
	switch {
	case pool.KVUsage >= fullPool:
		because = fmt.Sprintf("the %s %.0f%% full", is, 100*pool.KVUsage)
	case pool.KVTokens > 0:
		because = fmt.Sprintf("the %s only %s tokens", holds, number(pool.KVTokens))
	default:
		because = fmt.Sprintf("the %s too small", is)
	}
	if pool.FreeBytes >= 8*gibibyte && !f.server.blames {
		return fmt.Sprintf("%s while %s of GPU memory is free", because, byteSize(pool.FreeBytes)), "raise " + f.server.poolFlag
	}
	return because, add + " or raise " + f.server.poolFlag
}

func (f *facts) evidence(d delay) (lines []string) {
	say := func(when bool, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	forward, computed := f.mean[stage.PrefillForward], "the first token"
	if f.server.attached {
		computed = "the prefill" // the first token is the decode engine's
	}
	say(d.seconds > 0 && forward > 0, "A request spends %s in %s and %s in its prefill, on average.", duration(f.mean[d.stage]), f.stageName(d.stage), duration(forward))
	say(f.queued[d.stage] > 0, "%s there now.", plural(f.queued[d.stage], "request is", "requests are"))
	say(d.root != d.waitedFor && d.root == Link, "They wait for room that is held by requests whose KV is on the link.")
	say(d.root != d.waitedFor && d.root != Link, "They wait for room that is held by requests in the queue for prefill.")
	switch d.root {
	case DecodePages, PrefillPages:
		pool := f.decode
		if d.root == PrefillPages {
			pool = f.prefill
		}
		say(pool.KVTokens > 0 && f.requestTokens > 0, "%s tokens of KV are room for about %s of the mean size, %s tokens.",
			number(pool.KVTokens), plural(int(math.Round(ratio(pool.KVTokens, f.requestTokens))), "request", "requests"), number(f.requestTokens))
		say(f.batch > 0, "The running batch has averaged %.1f requests.", f.batch)
		say(f.retractions > 0, "Running requests lost their KV %s.", plural(int(f.retractions), "time", "times"))
		say(pool.FreeBytes > 0, "%s of memory was free after start-up.", byteSize(pool.FreeBytes))
	case Link:
		say(f.transferBytes > 0, "A transfer of %s takes %s, on average.", byteSize(f.transferBytes), duration(f.transferSeconds))
		say(f.mean[stage.PrefillTransfer] > 0, "KV is still on its way %s after %s.", duration(f.mean[stage.PrefillTransfer]), computed)
		say(f.server.attached, "An engine may count a wait for room in its batch or its KV pool as part of the transfer.")
		say(f.server.hidesBatchLimit, "A full batch is recognized only if `baton attach` has the same --max-num-seqs as vLLM.")
	case PrefillCompute:
		say(f.split && f.prefill.Workers > 0, "%s serving.", plural(f.prefill.Workers, "prefill worker is", "prefill workers are"))
		say(f.mean[stage.PrefillTransfer] > 0, "The link adds %s after %s.", duration(f.mean[stage.PrefillTransfer]), computed)
	case StateSlots:
		say(f.decode.StateUsed > 0, "Requests now hold %d of the %d slots, and %.0f%% of the KV.", f.decode.StateUsed, f.decode.StateSlots, 100*f.decode.KVUsage)
	case BatchSlots:
		say(f.decode.MaxRunning > 0, "%d requests are running, of at most %d.", f.decode.Running, f.decode.MaxRunning)
		say(f.decode.Workers > 0, "Requests hold %.0f%% of the KV.", 100*f.decode.KVUsage)
	}
	return lines
}

// runnersUp tells of the shortages that are close behind, and will limit the cluster next.
func runnersUp(waits map[Bottleneck]float64, worst Bottleneck) (lines []string) {
	for _, b := range slices.Sorted(maps.Keys(waits)) {
		if b != worst && waits[b] >= waits[worst]/4 {
			lines = append(lines, fmt.Sprintf("Another %s of waiting is for %s.", duration(waits[b]), strings.ReplaceAll(string(b), "_", " ")))
		}
	}
	return lines
}

func (f *facts) explainSlowDecode() Diagnosis {
	remedy := "add a decode worker or lower " + f.server.batchFlag
	return Diagnosis{
		Bottleneck: DecodeCompute, Model: f.model, Stage: string(stage.DecodeForward), Remedy: remedy,
		Summary:  fmt.Sprintf("a token takes %s in decode_forward, over the limit of %s: %s", duration(f.tpot), duration(f.tpotLimit), remedy),
		Evidence: []string{"Requests do not wait long in any queue."},
	}
}

func (f *facts) explainNone() Diagnosis {
	busiest := stage.PrefillForward
	for _, s := range []stage.Stage{stage.DecodeForward, stage.Tokenize, stage.Grammar} {
		if f.mean[s] > f.mean[busiest] {
			busiest = s
		}
	}
	summary := "no stage holds requests up"
	if f.mean[busiest] > 0 {
		summary += fmt.Sprintf("; most of their time is work, %s in %s", duration(f.mean[busiest]), busiest)
	}
	return Diagnosis{Bottleneck: None, Model: f.model, Summary: summary}
}

const gibibyte = 1 << 30

// duration spells seconds with two or three digits.
func duration(seconds float64) string {
	switch {
	case seconds >= 9.95:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds >= 0.9995:
		return fmt.Sprintf("%.1f s", seconds)
	case seconds >= 0.00995:
		return fmt.Sprintf("%.0f ms", seconds*1000)
	case seconds >= 0.0001:
		return fmt.Sprintf("%.1f ms", seconds*1000)
	}
	return fmt.Sprintf("%.0f µs", seconds*1e6)
}

// number spells a count with commas.
func number(v float64) string {
	text := strconv.FormatFloat(max(0, v), 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// byteSize counts in powers of 1,024 and writes "GB", as SGLang does.
func byteSize(bytes float64) string {
	unit := "B"
	for _, next := range []string{"KB", "MB", "GB", "TB"} {
		if bytes >= 1000 {
			bytes, unit = bytes/1024, next
		}
	}
	if bytes < 9.95 {
		return fmt.Sprintf("%.1f %s", bytes, unit)
	}
	return fmt.Sprintf("%.0f %s", bytes, unit)
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(float64(n)) + " " + many
}
