package vllm

import (
	"cmp"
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
	Extra     struct {
		// Connectors are those of a MultiConnector.
		Connectors []transferConfig
	} `json:"kv_connector_extra_config"`
}

func (c transferConfig) hasNIXL() bool {
	return strings.HasPrefix(c.Connector, "Nixl") || slices.ContainsFunc(c.Extra.Connectors, transferConfig.hasNIXL)
}

// connector is what can be seen of an engine's KV connector. Only NIXL's, alone or among others,
// hand over by the two calls alone. Mooncake's and MoRI's need the router to pair the engines,
// and LMCache's go through a store.
//
// No request is sent to find out, since a connector asserts its role: the wrong one ends the engine.
type connector struct {
	nixl bool
	// name and role are empty if they are not known.
	name, role string
	// present is false if nothing shows a connector.
	present bool
	// cacheType is the engine's --kv-cache-dtype.
	cacheType string
}

func findConnector(metrics page, c config, version string) connector {
	found := connector{
		nixl:      metrics.has(nixlFailures) || c.Transfer.hasNIXL(),
		name:      c.Transfer.Connector,
		role:      c.Transfer.Role,
		cacheType: c.Cache.Type,
	}
	found.present = found.nixl || found.name != "" || metrics.has(fetchesByStage)
	if ranks := metrics.series(cacheConfig); len(ranks) > 0 {
		found.cacheType = label(ranks[0], "cache_dtype")
	}
	// Since 0.32, every engine that may read KV counts its reads.
	if metrics.has(nixlFailures) && !metrics.has(fetchesByStage) && atLeast(version, 0, 32) {
		found.role = cmp.Or(found.role, producer)
	}
	return found
}

func atLeast(version string, major, minor int) bool {
	have := make([]int, 2)
	_, err := fmt.Sscanf(version, "%d.%d", &have[0], &have[1])
	return err == nil && slices.Compare(have, []int{major, minor}) >= 0
}

// takeRole settles the engine's role, given the operator's word, and who can be its peers.
func (e *engine) takeRole(asked stage.Role, c connector) error {
	e.info.Role = cmp.Or(asked, stage.Decode)
	if asked == "" && c.nixl && c.role == producer {
		e.info.Role = stage.Prefill
	}
	prefill, url := e.info.Role == stage.Prefill, e.client.URL()
	const remedy = `--kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_producer"}'`
	switch {
	case prefill && !c.nixl && c.name != "":
		return driver.Setupf("the engine at %s has %s, but Baton hands KV over only through NIXL: start it with %s, or attach it with --role decode to serve unsplit", url, c.name, remedy)
	case prefill && !c.nixl:
		return driver.Setupf("the engine at %s shows no NIXL connector, which a prefill engine needs: start it with %s and without --disable-log-stats, or attach it with --role decode to serve unsplit", url, remedy)
	case prefill && c.role == consumer:
		return driver.Setupf("the engine at %s is a kv_consumer, not a prefill engine: attach it with --role decode, or start it with %s", url, remedy)
	case !prefill && c.nixl && c.role == producer:
		return driver.Setupf("the engine at %s is a kv_producer, not a decode engine: attach it with --role prefill, or start it with the kv_role kv_consumer", url)
	case c.nixl:
		// NIXL's handshake fails between engines that differ in either.
		e.info.Transport = fmt.Sprintf("nixl-%s-%s", e.info.Engine.GetVersion(), c.cacheType)
		return nil
	case c.present:
		e.warn("the engine's KV connector is not NixlConnector, so it serves unsplit")
	}
	e.info.Transport = noTransport
	return nil
}
