package vllm

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
)

// mooncake is MooncakeConnector. The caller makes up an id for each transfer, and tells the decode
// engine which rank of which prefill engine has it.
//
// A prefill engine cannot tell an id that it has freed from one that is yet to come. If it is asked
// for one, even to free it, one of its 20 senders waits for 8 minutes. So blocks are offered only
// if they are surely held, and released only if the decode engine surely has not done so.
type mooncake struct {
	// bootstrapURL is where decode engines look up the ranks. Only a prefill engine has either.
	bootstrapURL string
	ranks        []mooncakeRank
	// turn counts the transfers, which go to the ranks in turn.
	turn atomic.Uint64
}

// mooncakeRank is a data-parallel rank. Its engineID changes when the engine restarts, and then
// the sidecar opens another driver.
type mooncakeRank struct {
	number   int
	engineID string
}

type mooncakeParams struct {
	ToDecode     bool   `json:"do_remote_decode"`
	FromPrefill  bool   `json:"do_remote_prefill"`
	TransferID   string `json:"transfer_id"`
	EngineID     string `json:"remote_engine_id,omitempty"`
	BootstrapURL string `json:"remote_bootstrap_addr,omitempty"`
}

func (p mooncakeParams) encode() json.RawMessage {
	data, _ := json.Marshal(p) // strings and truth values cannot fail
	return data
}

// findMooncake asks a prefill engine's bootstrap server for its ranks.
func findMooncake(ctx context.Context, engine *driver.Client, options driver.Options) (*mooncake, error) {
	port := strconv.Itoa(int(options.BootstrapPort))
	urlAt := func(host string) string { return "http://" + net.JoinHostPort(host, port) }
	url := urlAt(engine.Host())
	ranks, err := queryRanks(ctx, url)
	if err == nil {
		return &mooncake{bootstrapURL: urlAt(cmp.Or(options.BootstrapHost, engine.Host())), ranks: ranks}, nil
	}
	// The server is up before the engine's API is, so this is a mistake unless the engine has just ended.
	if err := engine.Call(ctx, driver.Request{Path: "/health"}, nil); err != nil {
		return nil, classify(err)
	}
	return nil, driver.Setupf("the engine at %s has no Mooncake bootstrap server at %s (%v): give its VLLM_MOONCAKE_BOOTSTRAP_PORT with --bootstrap-port, and check that it is a kv_producer with MooncakeConnector", engine.URL(), url, err)
}

func queryRanks(ctx context.Context, url string) (ranks []mooncakeRank, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	server, err := driver.NewClient(url, "")
	if err != nil {
		return nil, err
	}
	var entries map[int]struct {
		EngineID string `json:"engine_id"`
	}
	request := driver.Request{Path: "/query", Header: http.Header{"Connection": {"close"}}}
	switch err := server.Call(ctx, request, &entries); {
	case errors.Is(err, driver.ErrUnreachable), err != nil && ctx.Err() != nil:
		return nil, errors.New("nothing answers")
	case err != nil:
		return nil, errors.New("another server answers")
	}
	for _, number := range slices.Sorted(maps.Keys(entries)) {
		if entries[number].EngineID == "" {
			return nil, fmt.Errorf("rank %d has no engine_id", number)
		}
		ranks = append(ranks, mooncakeRank{number, entries[number].EngineID})
	}
	if len(ranks) == 0 {
		return nil, errors.New("it lists no rank")
	}
	return ranks, nil
}

func (m *mooncake) newTransfer(path string) *transfer {
	several := len(m.ranks) > 1
	if several && path == responsesPath { // this route cannot be sent to a rank
		return nil
	}
	rank, id := m.ranks[m.turn.Add(1)%uint64(len(m.ranks))], "xfer-"+rand.Text()
	t := &transfer{
		params:      mooncakeParams{ToDecode: true, TransferID: id}.encode(),
		mustNotStop: true,
		handoff: func(reply *prefillReply) (driver.Handoff, error) {
			if !reply.endedByLength() { // the engine has freed the blocks
				return nothingHeld, nil
			}
			params := mooncakeParams{FromPrefill: true, TransferID: id, EngineID: rank.engineID, BootstrapURL: m.bootstrapURL}
			return driver.Handoff(params.encode()), nil
		},
	}
	if several {
		t.header = http.Header{"X-Data-Parallel-Rank": {strconv.Itoa(rank.number)}}
	}
	return t
}

// deliveryTime is ample for a request to reach the engine, which then frees the blocks as it drops it.
func (*mooncake) deliveryTime() time.Duration { return time.Second }

var schemaRefusal = regexp.MustCompile(`^\d+ validation errors?:`)

// needsRelease is true of the refusals that come before or after the route's handler. That sees to its own.
func (*mooncake) needsRelease(_ context.Context, c *call, err error) bool {
	refusal, ok := errors.AsType[*driver.StatusError](err)
	return ok && (c.accepted || schemaRefusal.MatchString(refusal.Message))
}
