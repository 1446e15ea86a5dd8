// Package pagehash names pages of tokens. A page's hash covers the cache salt and
// every token up to the page's end, and is the same in every process and release,
// so a router can tell how much of a prompt a worker's prefix cache holds.
package pagehash

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// Salt is what the pages of an attempt are hashed with. KV differs from one LoRA adapter to the next.
func Salt(cacheSalt, adapter string) string {
	if adapter == "" {
		return cacheSalt
	}
	return cacheSalt + "\x00adapter\x00" + adapter
}

// Root is the hash that comes before the first page of a sequence.
func Root(salt string) uint64 { return xxh3.HashString(salt) }

// Next is the hash of the page that follows the one with hash parent.
func Next(parent uint64, page []int32) uint64 {
	var block [256]byte
	for len(page) > 0 {
		count := min(len(page), len(block)/4)
		for i, token := range page[:count] {
			binary.LittleEndian.PutUint32(block[4*i:], uint32(token))
		}
		parent = xxh3.HashSeed(block[:4*count], parent)
		page = page[count:]
	}
	return parent
}

// Extend appends to hashes, which holds those of the first pages of tokens or is
// empty, the hashes of the remaining whole pages.
func Extend(hashes []uint64, salt string, tokens []int32, pageSize int) []uint64 {
	for start := len(hashes) * pageSize; start+pageSize <= len(tokens); start += pageSize {
		var parent uint64
		if start == 0 {
			parent = Root(salt)
		} else {
			parent = hashes[len(hashes)-1]
		}
		hashes = append(hashes, Next(parent, tokens[start:start+pageSize]))
	}
	return hashes
}

// Snapshot stands, in a cache's set of hashes, for the recurrent state at the end of the page with the given hash.
func Snapshot(page uint64) uint64 { return page ^ 0x9e3779b97f4a7c15 }

// Long is the hash of a page in a sequence past the limit of LongRoPE, whose keys are rotated differently.
func Long(page uint64) uint64 { return page ^ 0xc2b2ae3d27d4eb4f }
