package adminapi

// Revision is the workers of a model that would give a request the same answer: they have
// the same fingerprint, generation defaults and weight version.
type Revision struct {
	Model       string `json:"model"`
	ID          string `json:"id"`
	Fingerprint string `json:"fingerprint"`
	// Source is the --model of one of the workers.
	Source string `json:"source"`
	// WeightVersion is empty unless the weights have been updated in place.
	WeightVersion string `json:"weight_version,omitempty"`
	// Workers counts those in any state, and Prefill and Decode the ready ones.
	Workers int `json:"workers"`
	Prefill int `json:"prefill"`
	Decode  int `json:"decode"`
	// Share is the revision's part of the model's new requests, from 0 to 1.
	Share float64 `json:"share"`
}

// Control is what operators have asked of a model's workers. It is also the answer of GET /admin/weights.
type Control struct {
	Model   string         `json:"model"`
	Weights *WantedWeights `json:"weights,omitempty"`
	Pause   *Pause         `json:"pause,omitempty"`
}

// WantedWeights are those that every worker of the model takes in place of its own.
type WantedWeights struct {
	Path    string `json:"model_path"`
	Version string `json:"weight_version"`
	Digest  string `json:"digest"`
}

// The modes of a pause, in SGLang's words.
const (
	// PauseRetract keeps the requests under way, which go on afterwards.
	PauseRetract = "retract"
	// PauseAbort ends them with the tokens that they have.
	PauseAbort = "abort"
)

// Pause is a pause that is in force.
type Pause struct {
	Mode string `json:"mode"`
	// LimitSeconds counts from the pause's beginning.
	LimitSeconds float64 `json:"limit_seconds"`
}
