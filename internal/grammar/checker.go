package grammar

import (
	"crypto/sha256"
	"sync"
)

// maxChecked bounds the specs that a Checker remembers, each in some 50 bytes.
const maxChecked = 1 << 14

// Checker encodes specs, and remembers those that were valid, since an agent sends the same tools
// with every request. The zero value is ready, and it is safe for concurrent use.
type Checker struct {
	mu sync.Mutex
	// versions has the oldest version that carries each spec, by the hash of its newest.
	versions map[cacheKey]int
}

// Encode returns the spec as a worker takes it, in the oldest version that can carry it. An
// error is the client's: it names the keyword that cannot be enforced, or the limit that was passed.
func (c *Checker) Encode(s Spec) ([]byte, error) {
	data, err := s.marshal(versionRules)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(data)
	version, known := c.recall(key)
	if !known {
		l, err := check(data)
		if err != nil {
			return nil, err
		}
		version = s.oldestVersion(l)
		c.remember(key, version)
	}
	if version == versionRules {
		return data, nil
	}
	return s.marshal(version)
}

func (c *Checker) recall(key cacheKey) (version int, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	version, known = c.versions[key]
	return version, known
}

// remember starts afresh when it is full, which costs each spec in use one more check.
func (c *Checker) remember(key cacheKey, version int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.versions == nil || len(c.versions) == maxChecked {
		c.versions = map[cacheKey]int{}
	}
	c.versions[key] = version
}
