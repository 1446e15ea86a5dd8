package attach

import "time"

// mutePolls is how many polls in a row may go unanswered. One is forgiven, since the sidecar may
// itself have been suspended.
const mutePolls = 2

// probeTime is the least that a probe is given. SGLang answers one only after a second.
const probeTime = 2 * time.Second

// pulse is what one poll has found.
type pulse struct {
	// elapsed is the time since the poll before.
	elapsed time.Duration
	// answered says that the engine's port gave its gauges.
	answered bool
	// worked says that since the poll before, the engine has computed something or passed a probe.
	worked bool
	// promptSteps is the most steps that a prompt in the engine may take.
	promptSteps int
}

// health decides whether an engine is frozen. Silence alone does not show that, as an engine may be
// idle or wait for its peer. So a silent engine is probed, and is frozen if it stays silent.
type health struct {
	timeout time.Duration

	frozen  bool
	silence time.Duration
	// promptSteps is that of the time when the silence began. A long prompt may give no sign until
	// its end, but those that are sent to a frozen engine must not put the verdict off.
	promptSteps int
	unanswered  int
}

func (h *health) take(p pulse) {
	if p.worked || h.silence == 0 {
		h.promptSteps = p.promptSteps
	}
	h.silence += p.elapsed
	h.unanswered++
	if p.worked {
		h.silence = 0
	}
	if p.worked || p.answered {
		h.unanswered = 0
	}
	patience := max(h.timeout*time.Duration(max(1, h.promptSteps)), h.timeout/2+probeTime)
	h.frozen = !p.worked && (h.frozen || h.silence >= patience || h.unanswered >= mutePolls)
}

func (h *health) wantsProbe() bool { return h.frozen || h.silence >= h.timeout/2 }
