// Package profile is the stored form of a fleet's costs: what a router has learnt, and
// what the simulator runs on.
package profile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/baton-serving/baton/internal/bom"
)

// Version changes when a field changes its meaning. Fields may be added without that.
const Version = 1

// H100Llama8B names the built-in profile.
const H100Llama8B = "h100-llama-8b"

// Profile describes the workers of one model.
type Profile struct {
	Version         int    `json:"version"`
	Name            string `json:"name"`
	KVBytesPerToken uint64 `json:"kv_bytes_per_token"`
	// StateBytes is one sequence's recurrent state, which crosses the link after its KV.
	StateBytes uint64 `json:"state_bytes,omitempty"`
	// LinkBytesPerSecond is each worker's bandwidth; 0 is unlimited.
	LinkBytesPerSecond float64 `json:"link_bytes_per_second"`
	// LinkSecondsPerToken stands in for a bandwidth of 0, since attached engines may count no bytes.
	LinkSecondsPerToken float64 `json:"link_seconds_per_token,omitempty"`
	// Engine is nil for Baton's own workers.
	Engine  *Engine  `json:"engine,omitempty"`
	Prefill []Worker `json:"prefill"`
	Decode  []Worker `json:"decode"`
}

// Worker is one worker's limits and costs.
type Worker struct {
	ID                 string `json:"id,omitempty"`
	PageSize           int    `json:"page_size"`
	KVTokens           int    `json:"kv_tokens"`
	MaxSequenceTokens  int    `json:"max_sequence_tokens"`
	ChunkTokens        int    `json:"chunk_tokens"`
	MaxRunningRequests int    `json:"max_running_requests"`
	// StateSlots is 0 for a model without recurrent layers. SnapshotInterval 0 is a worker's default.
	StateSlots       int   `json:"state_slots,omitempty"`
	SnapshotInterval int   `json:"snapshot_interval,omitempty"`
	Seconds          Costs `json:"seconds"`
}

// Costs are in seconds.
type Costs struct {
	// Request is the part of TTFT spent outside the queue and the steps.
	Request float64 `json:"request"`
	// PrefillStep is the fixed cost of a step with prompt tokens, and DecodeStep of one without.
	PrefillStep  float64 `json:"prefill_step"`
	PrefillToken float64 `json:"prefill_token"`
	// PrefillPair is for each query-key pair.
	PrefillPair    float64 `json:"prefill_pair"`
	DecodeStep     float64 `json:"decode_step"`
	DecodeSequence float64 `json:"decode_sequence"`
	// ContextToken is for reading one token's KV in a decode step.
	ContextToken float64 `json:"context_token"`
	// WeightRead overlaps with the costs of tokens and sequences, and so is their floor.
	WeightRead float64 `json:"weight_read,omitempty"`
}

// h100Llama8B is an estimate from the card's and the model's published figures.
func h100Llama8B() Profile {
	const kvBytesPerToken = 131_072
	fleet := slices.Repeat([]Worker{{
		PageSize: 16, KVTokens: 450_000, MaxSequenceTokens: 131_072, ChunkTokens: 8192, MaxRunningRequests: 256,
		Seconds: Costs{
			Request: 0.002, PrefillToken: 1.0 / 30_000, PrefillPair: 1.05e-9,
			DecodeSequence: 1.0 / 30_000, ContextToken: kvBytesPerToken / 2.5e12, WeightRead: 0.006,
		},
	}}, 4)
	return Profile{
		Version: Version, Name: H100Llama8B, KVBytesPerToken: kvBytesPerToken, LinkBytesPerSecond: 25e9,
		Prefill: fleet, Decode: slices.Clone(fleet),
	}
}

// Open returns the built-in profile of that name, or else reads a file.
func Open(nameOrPath string) (Profile, error) {
	if nameOrPath == H100Llama8B {
		return h100Llama8B(), nil
	}
	data, err := os.ReadFile(nameOrPath)
	if err != nil {
		return Profile{}, fmt.Errorf("a profile is %s or a file saved from /admin/profile: %w", H100Llama8B, err)
	}
	p, err := Parse(data)
	if err != nil {
		return Profile{}, fmt.Errorf("%s: %w", nameOrPath, err)
	}
	return p, nil
}

// Parse reads and checks a profile's JSON.
func Parse(data []byte) (p Profile, err error) {
	// PowerShell saves a command's output as UTF-16.
	data = bom.Decode(data)
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	lineAt := func(offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	switch err = json.Unmarshal(data, &p); {
	case errors.As(err, &syntax):
		return p, fmt.Errorf("line %d: a profile is JSON, and this is not: %w", lineAt(syntax.Offset), err)
	case p.Version > Version:
		return p, fmt.Errorf("the profile has version %d, and this release reads up to %d: upgrade baton", p.Version, Version)
	case errors.As(err, &mistyped):
		return p, fmt.Errorf("line %d: %s must be %s, not JSON's %s",
			lineAt(mistyped.Offset), cmp.Or(mistyped.Field, "a profile"), describe(mistyped.Type.Kind()), mistyped.Value)
	case err != nil:
		return p, err
	case p.Version < 1:
		return p, errors.New("this is not a profile, as it has no version: save one from a router's /admin/profile")
	}
	if err := p.check(); err != nil {
		return p, err
	}
	return p, checkNames(data)
}

// checkNames refuses unknown fields, as a misspelt cost would otherwise count as 0.
func checkNames(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(new(Profile)); err != nil {
		return fmt.Errorf("%w: check its spelling, or upgrade baton if a later release saved the profile", err)
	}
	return nil
}

func describe(kind reflect.Kind) string {
	return cmp.Or(map[reflect.Kind]string{
		reflect.Struct: "an object", reflect.Slice: "a list", reflect.String: "a string", reflect.Float64: "a number",
		reflect.Bool: "true or false",
	}[kind], "digits alone")
}

func (p Profile) check() error {
	if len(p.Decode) == 0 {
		return errors.New("the profile has no decode worker")
	}
	if p.LinkBytesPerSecond != 0 && p.LinkBytesPerSecond < 1000 || p.KVBytesPerToken > 1<<30 {
		return fmt.Errorf("link_bytes_per_second %g or kv_bytes_per_token %d is out of range", p.LinkBytesPerSecond, p.KVBytesPerToken)
	}
	if p.StateBytes > 1<<40 {
		return fmt.Errorf("state_bytes %d is out of range", p.StateBytes)
	}
	if p.LinkSecondsPerToken < 0 || p.LinkSecondsPerToken > 1 {
		return fmt.Errorf("link_seconds_per_token is %g, and must be from 0 to 1", p.LinkSecondsPerToken)
	}
	if err := p.Engine.check(); err != nil {
		return err
	}
	for i, w := range p.Prefill {
		if err := w.check(false); err != nil {
			return fmt.Errorf("prefill[%d]: %w", i, err)
		}
	}
	for i, w := range p.Decode {
		if err := w.check(true); err != nil {
			return fmt.Errorf("decode[%d]: %w", i, err)
		}
	}
	return nil
}

func (w Worker) check(decodes bool) error {
	const unmeasured = "save the profile after the cluster has served some requests"
	if limits := []int{w.PageSize, w.KVTokens / max(w.PageSize, 1), w.MaxSequenceTokens, w.ChunkTokens, w.MaxRunningRequests}; slices.Min(limits) < 1 || slices.Max(limits) > 1<<30 {
		return errors.New("page_size, kv_tokens, max_sequence_tokens, chunk_tokens and max_running_requests must be positive, and under 2^30")
	}
	if min(w.StateSlots, w.SnapshotInterval) < 0 || max(w.StateSlots, w.SnapshotInterval) > 1<<30 {
		return errors.New("state_slots and snapshot_interval must be from 0 to 2^30")
	}
	c := w.Seconds
	all := []float64{c.Request, c.PrefillStep, c.PrefillToken, c.PrefillPair, c.DecodeStep, c.DecodeSequence, c.ContextToken, c.WeightRead}
	switch {
	case slices.Min(all) < 0 || slices.Max(all) > 3600:
		return errors.New("each of its seconds must be between 0 and 3600")
	case c.PrefillStep+c.PrefillToken+c.PrefillPair == 0:
		return errors.New("it has no prefill costs: " + unmeasured)
	case decodes && c.DecodeStep+c.DecodeSequence+c.ContextToken+c.WeightRead == 0:
		return errors.New("it has no decode costs: " + unmeasured)
	}
	return nil
}
