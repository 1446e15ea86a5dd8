package metrics

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
)

const (
	maxCustomValueBytes = 128
	// overflowValue replaces custom values that are too long or too many.
	overflowValue = "other"
)

// customLabels lets callers label their requests, within bounds that the operator sets.
type customLabels struct {
	names []string
	limit int
	mu    sync.Mutex
	// seen holds the combinations of values of each team.
	seen map[string]map[string]bool
}

func newCustomLabels(names []string, limit int) (*customLabels, error) {
	if limit < 0 {
		return nil, fmt.Errorf("the cap on custom label values is %d; it cannot be negative", limit)
	}
	valid := regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]*$`)
	taken := strings.Fields("model streaming outcome le quantile job instance model_name engine_type is_streaming cache_source")
	for _, name := range names {
		if !valid.MatchString(name) {
			return nil, fmt.Errorf("custom label %q: a name is a letter, then letters, digits and underscores", name)
		}
		if slices.Contains(taken, name) {
			return nil, fmt.Errorf("custom label %q: that name is already in use", name)
		}
		taken = append(taken, name)
	}
	return &customLabels{names: slices.Clone(names), limit: cmp.Or(limit, 100), seen: map[string]map[string]bool{}}, nil
}

func (c *customLabels) unset() []string { return make([]string, len(c.names)) }

// CheckCustomLabels says what is wrong with an x-custom-labels header, in words that follow
// the header's name. It passes names that the router does not use, as a gateway may set them
// for other servers, unless they leave the request with no label at all.
func (r *Router) CheckCustomLabels(header string) error {
	_, err := r.custom.parse(header)
	return err
}

// parse returns a value for each name, also with an error.
func (c *customLabels) parse(header string) ([]string, error) {
	values := c.unset()
	if header == "" {
		return values, nil
	}
	var given map[string]json.RawMessage
	if json.Unmarshal([]byte(header), &given) != nil || given == nil {
		return values, errors.New(`must be a JSON object, such as {"app": "search"}`)
	}
	known := 0
	for i, name := range c.names {
		raw, ok := given[name]
		if !ok {
			continue
		}
		known++
		if raw[0] == '{' || raw[0] == '[' {
			return c.unset(), fmt.Errorf("must give %q a string, a number or a boolean", name)
		}
		if json.Unmarshal(raw, &values[i]) != nil {
			values[i] = string(raw) // a number or a boolean
		}
		if len(values[i]) > maxCustomValueBytes {
			values[i] = overflowValue
		}
	}
	if known == 0 && len(given) > 0 && len(c.names) > 0 {
		return values, fmt.Errorf("has none of this router's labels, which are: %s (--custom-labels)", strings.Join(c.names, ", "))
	}
	return values, nil
}

// values are the labels of a request. Each team has the whole cap to itself, so that none can
// use up another's.
func (c *customLabels) values(tenant, header string) []string {
	values, _ := c.parse(header) // a request with a bad header has been refused
	if slices.Equal(values, c.unset()) || c.admit(tenant, strings.Join(values, "\xff")) {
		return values
	}
	return slices.Repeat([]string{overflowValue}, len(values))
}

func (c *customLabels) admit(tenant, combination string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen[tenant] == nil {
		c.seen[tenant] = map[string]bool{}
	}
	seen := c.seen[tenant]
	if len(seen) < c.limit {
		seen[combination] = true
	}
	return seen[combination]
}

// routingKeys counts the requests of each routing key. Keys never become labels: they are
// only counted, in groups by how many requests each has.
type routingKeys struct{ running, active keyCounts }

const keyGroups = 11

// keyGroupBounds are the most requests that a key of each group but the last has.
func keyGroupBounds() [keyGroups - 1]int { return [...]int{1, 2, 3, 5, 7, 10, 20, 50, 100, 200} }

// keyGroupName is the label of a group, such as "4-5" or "201-".
func keyGroupName(group int) string {
	bounds := keyGroupBounds()
	switch group {
	case 0:
		return "1-1"
	case len(bounds):
		return fmt.Sprintf("%d-", bounds[group-1]+1)
	}
	return fmt.Sprintf("%d-%d", bounds[group-1]+1, bounds[group])
}

// hashKey keeps a long key from being held; 0 stands for no key.
func hashKey(key string) uint64 {
	if key == "" {
		return 0
	}
	return xxh3.HashString(key) | 1
}

type keyCounts struct {
	mu       sync.Mutex
	requests map[uint64]int
	groups   [keyGroups]int
}

func (c *keyCounts) add(key uint64, delta int) {
	if key == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.requests == nil {
		c.requests = map[uint64]int{}
	}
	c.count(c.requests[key], -1)
	c.requests[key] += delta
	c.count(c.requests[key], 1)
	if c.requests[key] == 0 {
		delete(c.requests, key)
	}
}

func (c *keyCounts) count(requests, delta int) {
	if requests > 0 {
		bounds := keyGroupBounds()
		group, _ := slices.BinarySearch(bounds[:], requests)
		c.groups[group] += delta
	}
}

func (k *routingKeys) read(out emit) {
	for state, counts := range map[string]*keyCounts{"running": &k.running, "active": &k.active} {
		counts.mu.Lock()
		groups := counts.groups
		counts.mu.Unlock()
		for group, keys := range groups {
			out("baton_routing_keys", float64(keys), state, keyGroupName(group))
		}
	}
}
