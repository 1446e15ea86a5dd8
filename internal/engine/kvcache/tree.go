package kvcache

import (
	"slices"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
)

// Key is what a sequence's pages are found by.
type Key struct {
	Salt string
	// Tokens may grow. A simulation leaves it nil, in every key of a cache, and gives
	// Hashes alone; pages beyond them are then not cached.
	Tokens []int32
	// Hashes are those of package pagehash. The cache fills in any that are missing.
	Hashes []uint64
	// Long keeps the pages apart from those of keys that are not: see [pagehash.Long].
	Long bool
}

// Hash is what the cache knows the page at index by.
func (k *Key) Hash(index int) uint64 {
	if k.Long {
		return pagehash.Long(k.Hashes[index])
	}
	return k.Hashes[index]
}

// pages returns how many pages of the key have a hash.
func (k *Key) pages(pageSize int) int {
	k.Hashes = pagehash.Extend(k.Hashes, k.Salt, k.Tokens, pageSize)
	return len(k.Hashes)
}

type nodeID int32

const root nodeID = 0

// node stands for the prefix that ends with one page of tokens.
type node struct {
	hash   uint64
	parent nodeID
	// pins counts the children, and the leases whose offered pages end here.
	pins int32
	// snapshot is the slot with the recurrent state after the page, or noSlot.
	snapshot int32
}

// tree keeps its nodes in flat arrays without pointers, which the collector need not scan.
type tree struct {
	pageSize, groups int
	nodes            []node
	pages            []int32 // [node, group]
	tokens           []int32 // [node, pageSize]
	byHash           map[uint64]nodeID
	salts            map[nodeID]string // of the root's children, where not empty
	unused           []nodeID
}

func newTree(pageSize, groups int) tree {
	t := tree{pageSize: pageSize, groups: groups, byHash: map[uint64]nodeID{}, salts: map[nodeID]string{}}
	t.newNode()
	return t
}

func (t *tree) page(id nodeID, group int) *int32 { return &t.pages[int(id)*t.groups+group] }

// child finds the node for the key's page index below parent. The hash only proposes:
// parent, tokens and salt decide. taken reports a node with the hash, matching or not.
func (t *tree) child(parent nodeID, key *Key, index int) (id nodeID, taken bool) {
	id, taken = t.byHash[key.Hash(index)]
	if !taken || t.nodes[id].parent != parent || parent == root && t.salts[id] != key.Salt {
		return root, taken
	}
	if key.Tokens != nil && !slices.Equal(t.span(t.tokens, int(id)), t.span(key.Tokens, index)) {
		return root, true
	}
	return id, true
}

func (t *tree) span(tokens []int32, index int) []int32 {
	return tokens[index*t.pageSize : (index+1)*t.pageSize]
}

func (t *tree) add(parent nodeID, key *Key, index int) nodeID {
	id := t.newNode()
	t.nodes[id] = node{hash: key.Hash(index), parent: parent, snapshot: noSlot}
	t.nodes[parent].pins++
	t.byHash[key.Hash(index)] = id
	if parent == root && key.Salt != "" {
		t.salts[id] = key.Salt
	}
	if key.Tokens != nil {
		if size := len(t.nodes) * t.pageSize; size > len(t.tokens) {
			t.tokens = slices.Grow(t.tokens, size-len(t.tokens))[:size]
		}
		copy(t.span(t.tokens, int(id)), t.span(key.Tokens, index))
	}
	return id
}

func (t *tree) newNode() nodeID {
	if last := len(t.unused) - 1; last >= 0 {
		id := t.unused[last]
		t.unused = t.unused[:last]
		return id
	}
	t.nodes = append(t.nodes, node{snapshot: noSlot})
	for range t.groups {
		t.pages = append(t.pages, noPage)
	}
	return nodeID(len(t.nodes) - 1)
}

// bare reports a node with no page, no snapshot and no pin.
func (t *tree) bare(id nodeID) bool {
	for g := range t.groups {
		if *t.page(id, g) != noPage {
			return false
		}
	}
	return t.nodes[id].pins == 0 && t.nodes[id].snapshot == noSlot
}

// remove deletes a bare node and returns its parent.
func (t *tree) remove(id nodeID) nodeID {
	n := t.nodes[id]
	delete(t.byHash, n.hash)
	if n.parent == root {
		delete(t.salts, id)
	}
	t.nodes[n.parent].pins--
	t.unused = append(t.unused, id)
	return n.parent
}
