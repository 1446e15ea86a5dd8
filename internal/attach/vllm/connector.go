package vllm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// noTransport is never that of a prefill engine, so an engine that has it serves unsplit.
const noTransport = "none"

// The values of kv_role that rule out one of Baton's roles.
const (
	producer = "kv_producer"
	consumer = "kv_consumer"
)

// transferConfig is the engine's --kv-transfer-config.
type transferConfig struct {
	Connector string `json:"kv_connector"`
	Role      string `json:"kv_role"`
	// Module is set for a connector that is not vLLM's own, whatever its name.
	Module string `json:"kv_connector_module_path"`
	Extra  struct {
		// Connectors are those of a MultiConnector.
		Connectors []transferConfig
	} `json:"kv_connector_extra_config"`
}

func (c transferConfig) hasNIXL() bool {
	return strings.HasPrefix(c.Connector, "Nixl") || slices.ContainsFunc(c.Extra.Connectors, transferConfig.hasNIXL)
}

func (c transferConfig) hasMooncake() bool {
	own := c.Connector == "MooncakeConnector" && c.Module == ""
	return own || slices.ContainsFunc(c.Extra.Connectors, transferConfig.hasMooncake)
}

// evidence is what can be seen of an engine's KV connector. NIXL's shows in the metrics, and
// any other only in development mode.
//
// No request is sent to find out, since a connector asserts its role: the wrong one ends the engine.
type evidence struct {
	nixl, mooncake bool
	// name and role are empty if they are not known.
	name, role string
	// present says that there is some connector, and absent that there is none. Often neither is known.
	present, absent bool
	// readsNothing says that the engine is a producer, if it has a connector at all.
	readsNothing bool
	// cacheType is the engine's --kv-cache-dtype, or else its default.
	cacheType string
}

func findEvidence(metrics page, c config, version string) evidence {
	seen := evidence{
		nixl:      metrics.has(nixlFailures) || c.Transfer.hasNIXL(),
		mooncake:  c.Transfer.hasMooncake(),
		name:      c.Transfer.Connector,
		role:      c.Transfer.Role,
		cacheType: cmp.Or(c.Cache.Type, "auto"),
		// Since 0.32, every engine that may read KV counts its reads.
		readsNothing: metrics.has(running) && !metrics.has(fetchesByStage) && atLeast(version, 0, 32),
	}
	seen.present = seen.nixl || seen.name != "" || metrics.has(fetchesByStage)
	seen.absent = c.shown && !seen.present
	if ranks := metrics.series(cacheConfig); len(ranks) > 0 {
		seen.cacheType = label(ranks[0], "cache_dtype")
	}
	return seen
}

func atLeast(version string, major, minor int) bool {
	have := make([]int, 2)
	_, err := fmt.Sscanf(version, "%d.%d", &have[0], &have[1])
	return err == nil && slices.Compare(have, []int{major, minor}) >= 0
}

// protocol returns the way in which the engine hands KV over, given the operator's word. It is
// empty if the engine serves unsplit.
func (seen evidence) protocol(asked driver.Connector, url string) (driver.Connector, error) {
	switch {
	case asked == "" && seen.nixl:
		return driver.NIXL, nil
	case asked == "" && seen.mooncake:
		return driver.Mooncake, nil
	case asked == "":
		return "", nil
	case seen.absent:
		return "", driver.Setupf("the engine at %s has no KV connector: start it with --kv-transfer-config, or leave --kv-connector out", url)
	case asked == driver.NIXL && seen.mooncake && !seen.nixl:
		return "", driver.Setupf("the engine at %s has MooncakeConnector, not NIXL's: give --kv-connector mooncake", url)
	case asked == driver.Mooncake && !seen.mooncake && (seen.nixl || seen.name != ""):
		return "", driver.Setupf("the engine at %s has %s, not vLLM's own MooncakeConnector: leave --kv-connector out", url, cmp.Or(seen.name, "NixlConnector"))
	}
	return asked, nil
}

// roleFor settles the role of an engine that has a protocol, given the operator's word.
func (seen evidence) roleFor(asked stage.Role, url string) (stage.Role, error) {
	produces := seen.role == producer || seen.role == "" && seen.readsNothing
	switch {
	case asked == stage.Prefill && seen.role == consumer:
		return "", driver.Setupf("the engine at %s is a kv_consumer, not a prefill engine: attach it as decode, or start it with the kv_role kv_producer", url)
	case asked == stage.Decode && produces && !seen.present:
		return "", driver.Setupf("the engine at %s is a kv_producer or has no KV connector: attach it as prefill, or leave --kv-connector out to serve unsplit", url)
	case asked == stage.Decode && produces:
		return "", driver.Setupf("the engine at %s is a kv_producer, not a decode engine: attach it as prefill, or start it with the kv_role kv_consumer", url)
	case produces:
		return stage.Prefill, nil
	}
	return cmp.Or(asked, stage.Decode), nil
}

// connect settles the engine's connector, its role, and who can be its peers.
func (e *engine) connect(ctx context.Context, options driver.Options, seen evidence) error {
	protocol, err := seen.protocol(options.Connector, e.client.URL())
	if err != nil {
		return err
	}
	if protocol == "" {
		return e.serveUnsplit(options.Role, seen)
	}
	if e.info.Role, err = seen.roleFor(options.Role, e.client.URL()); err != nil {
		return err
	}
	// Engines that differ in any of these cannot read each other's KV.
	e.info.Transport = fmt.Sprintf("%s-%s-%s", protocol, e.info.Engine.GetVersion(), seen.cacheType)
	switch {
	case protocol == driver.NIXL:
		e.connector = nixl{}
	case e.info.Role == stage.Prefill:
		e.connector, err = findMooncake(ctx, e.client, options)
	default:
		e.connector = &mooncake{}
	}
	return err
}

func (e *engine) serveUnsplit(asked stage.Role, seen evidence) error {
	const opaque = "--kv-connector nixl if it hands over by kv_transfer_params alone"
	url := e.client.URL()
	switch {
	case asked == stage.Prefill && seen.name != "":
		return driver.Setupf("the engine at %s has %s, which Baton does not know: give %s, or attach it as decode to serve unsplit", url, seen.name, opaque)
	case asked == stage.Prefill:
		return driver.Setupf("the engine at %s shows no KV connector, which a prefill engine needs: name the one in its --kv-transfer-config with --kv-connector nixl or mooncake, or attach it as decode to serve unsplit", url)
	case seen.name != "":
		e.warn("the engine has %s, so it serves unsplit: give %s", seen.name, opaque)
	case seen.present:
		e.warn("the engine does not show which KV connector it has, so it serves unsplit: name it with --kv-connector")
	}
	e.info.Role, e.info.Transport = stage.Decode, noTransport
	return nil
}
