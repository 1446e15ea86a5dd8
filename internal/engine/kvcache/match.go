package kvcache

// Match is what the cache holds of a sequence. It is valid until the next call that
// looks up or changes anything.
type Match struct {
	// Position is where computing would go on.
	Position int
	// Branch is as far as the pages would allow. Position is less for want of a snapshot.
	Branch int
	path   []nodeID
	// resumes says that the sequence starts from the snapshot of the path's last node.
	resumes bool
}

// Lookup finds the longest prefix, of at most limit tokens, from which computing can go on.
func (c *Cache) Lookup(key *Key, limit int) Match {
	path := c.walk(key, limit)
	clear(c.runs) // for each group, how many pages in a row end at this node
	depth, branch := 0, 0
	for index, id := range path {
		usable := true
		for g := range c.pools {
			if c.runs[g]++; *c.tree.page(id, g) == noPage {
				c.runs[g] = 0
			}
			usable = usable && c.runs[g] >= index+1-c.FirstPage(g, (index+1)*c.pageSize)
		}
		if !usable {
			continue
		}
		branch = index + 1
		if !c.recurrent() || c.tree.nodes[id].snapshot != noSlot {
			depth = branch
		}
	}
	return Match{Position: depth * c.pageSize, Branch: branch * c.pageSize, path: path[:depth], resumes: c.recurrent() && depth > 0}
}

// LookupAt finds what the cache can contribute to going on from position, when the
// rest will be imported. Tombstones matter less here: each group gives what it has. Recurrent
// state is always imported.
func (c *Cache) LookupAt(key *Key, position int) Match {
	return Match{Position: position, Branch: position, path: c.walk(key, position)}
}

// walk follows the key down the tree as far as full attention could use it.
func (c *Cache) walk(key *Key, limit int) []nodeID {
	c.path = c.path[:0]
	id := root
	for index := range min(key.pages(c.pageSize), limit/c.pageSize) {
		id, _ = c.tree.child(id, key, index)
		if id == root || c.listed >= 0 && *c.tree.page(id, c.listed) == noPage {
			break
		}
		c.path = append(c.path, id)
	}
	return c.path
}

// held is the range of a group's page indexes that a match supplies.
func (c *Cache) held(match Match, group int) (first, end int) {
	first = c.FirstPage(group, match.Position)
	end = first
	for end < len(match.path) && *c.tree.page(match.path[end], group) != noPage {
		end++
	}
	return first, end
}

// Shared counts the match's pages that are in use already, and so cost nothing to acquire.
func (c *Cache) Shared(match Match, group int) int {
	shared := 0
	first, end := c.held(match, group)
	for index := first; index < end; index++ {
		if c.pools[group].pages[*c.tree.page(match.path[index], group)].holders > 0 {
			shared++
		}
	}
	return shared
}
