package vllm

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const (
	nixlName     = "NixlConnector"
	mooncakeName = "MooncakeConnector"
)

// connector is the flag --kv-transfer-config.
type connector struct {
	Name              string `json:"kv_connector"`
	Role              string `json:"kv_role"`
	LoadFailurePolicy string `json:"kv_load_failure_policy"`
	Extra             struct {
		LeaseSeconds float64 `json:"kv_lease_duration"`
	} `json:"kv_connector_extra_config"`
}

func parseConnector(flag string) (*connector, error) {
	if flag == "" {
		return nil, nil
	}
	c := &connector{LoadFailurePolicy: "fail"}
	c.Extra.LeaseSeconds = 30
	switch err := json.Unmarshal([]byte(flag), c); {
	case err != nil:
		return nil, err
	case c.Name != nixlName && c.Name != mooncakeName:
		return nil, errors.New("kv_connector must be NixlConnector or MooncakeConnector")
	case !slices.Contains([]string{"kv_producer", "kv_consumer", "kv_both"}, c.Role):
		return nil, errors.New("kv_role must be kv_producer, kv_consumer or kv_both")
	case c.lease() < time.Millisecond:
		return nil, errors.New("kv_lease_duration must be positive")
	}
	return c, nil
}

func (c *connector) lease() time.Duration {
	return time.Duration(c.Extra.LeaseSeconds * float64(time.Second))
}

// transferParams is the field kv_transfer_params, of a request or a reply. Each connector reads a part of it.
type transferParams struct {
	DoRemotePrefill           bool      `json:"do_remote_prefill"`
	DoRemoteDecode            bool      `json:"do_remote_decode"`
	RemoteBlockIDs            [][]int32 `json:"remote_block_ids"`
	RemoteEngineID            string    `json:"remote_engine_id"`
	RemoteRequestID           string    `json:"remote_request_id"`
	RemoteHost                string    `json:"remote_host"`
	RemotePort                uint16    `json:"remote_port"`
	TPSize                    int       `json:"tp_size"`
	DCPSize                   int       `json:"dcp_size"`
	PPSize                    int       `json:"pp_size"`
	RemoteNumTokens           int       `json:"remote_num_tokens"`
	RemoteBlocksExpiryTime    *float64  `json:"remote_blocks_expiry_time"`
	TransferMode              string    `json:"transfer_mode"`
	RemotePrefillCachedTokens *int      `json:"remote_prefill_cached_tokens"`

	TransferID          string `json:"transfer_id,omitempty"`
	RemoteBootstrapAddr string `json:"remote_bootstrap_addr,omitempty"`
}

// protocol is what differs between the connectors.
type protocol interface {
	// Handler is the prefill engine's end of the side channel.
	http.Handler
	// check sees a request's parameters first. Its error ends the request.
	check(params *transferParams) error
	// export takes over a finished job, and returns the reply's kv_transfer_params.
	export(params *transferParams, c *choice, job *standin.Job) *transferParams
	// peer is the prefill engine that a request's parameters name.
	peer(params *transferParams) peer
}

// peer is a prefill engine, as a decode engine sees it for one request.
type peer interface {
	// keepAlive runs while the request waits for its KV.
	keepAlive(ctx context.Context)
	// read moves the KV of so many tokens, and ends the lease.
	read(ctx context.Context, tokens int) (standin.KV, error)
	// release ends the lease.
	release(ctx context.Context)
}
