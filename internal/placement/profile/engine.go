package profile

import "fmt"

// The kinds of engine.
const (
	kindVLLM   = "vllm"
	kindSGLang = "sglang"
)

// Engine says how a fleet of attached engines differs from one of Baton's own workers.
type Engine struct {
	// Kind is vllm or sglang.
	Kind string `json:"kind"`
	// SerialHandoff says that a decode engine sees a request only after its prefill.
	SerialHandoff bool `json:"serial_handoff"`
	// NeedsPrefill says that a decode engine beside prefill engines cannot compute a prompt.
	NeedsPrefill bool `json:"needs_prefill"`
}

// VLLM is vLLM with the NIXL connector.
func VLLM() *Engine { return &Engine{Kind: kindVLLM, SerialHandoff: true} }

// SGLang is SGLang with its bootstrap protocol.
func SGLang() *Engine { return &Engine{Kind: kindSGLang, NeedsPrefill: true} }

// EngineOfKind returns the usual engine of a kind, or nil for a kind that is unknown.
func EngineOfKind(kind string) *Engine {
	return map[string]*Engine{kindVLLM: VLLM(), kindSGLang: SGLang()}[kind]
}

// Unmixed reports that running streams sit out the steps that have prompt tokens. A nil Engine is Baton's.
func (e *Engine) Unmixed() bool { return e != nil && e.Kind == kindSGLang }

// DecodeCaches reports that a decode engine beside prefill engines keeps prefixes.
func (e *Engine) DecodeCaches() bool { return e == nil || e.Kind != kindSGLang }

func (e *Engine) check() error {
	if e != nil && EngineOfKind(e.Kind) == nil {
		return fmt.Errorf("engine.kind is %q, and must be %s or %s: check its spelling, or upgrade baton", e.Kind, kindVLLM, kindSGLang)
	}
	return nil
}
