package cpu

// shards says where the heads of a pool are. A pool is [shard, layer, page, head], where a shard
// is the heads of one rank, because a head's part of a page is too small to place on a node. With
// more ranks than heads, a shard is one head, which is stored once for all the ranks that read it.
type shards struct {
	count int
	// readers is the number of ranks for each shard.
	readers int
	// shardBytes is the size of a shard, and pageBytes that of its part of one page.
	shardBytes, pageBytes int
	// heads has the offset of each head in the first page of the first layer.
	heads []int
}

func newShards(shape poolShape, ranks int) *shards {
	count := min(ranks, shape.heads)
	for ranks%count != 0 || shape.heads%count != 0 {
		count--
	}
	s := &shards{count: count, readers: ranks / count, pageBytes: shape.heads / count * shape.headBytes}
	s.shardBytes = shape.layers * shape.pages * s.pageBytes
	for shard := range count {
		for head := range shape.heads / count {
			s.heads = append(s.heads, shard*s.shardBytes+head*shape.headBytes)
		}
	}
	return s
}

// offset is that of a head's bytes in a page, from the start of the page's layer.
func (s *shards) offset(page int32, head int) int { return s.heads[head] + int(page)*s.pageBytes }

// reader is the rank for an item of work on a head. Ranks that share the head take turns.
func (s *shards) reader(head, item int) int {
	return head*s.count/len(s.heads)*s.readers + item%s.readers
}

// place puts each shard of a new pool near its first rank, and returns how much of it is still untouched.
func (s *shards) place(pool []byte, l *layout) (untouched int) {
	for shard := range s.count {
		if !l.homes[shard*s.readers].Place(pool[shard*s.shardBytes:][:s.shardBytes]) {
			untouched += s.shardBytes
		}
	}
	return untouched
}

// regions lists the bytes of some pages of a layer in the order of whole pages, with neighbours joined.
func (s *shards) regions(layer []byte, pages []int32) (regions [][]byte) {
	start, end := 0, -1
	for _, page := range pages {
		for shard := range s.count {
			if at := shard*s.shardBytes + int(page)*s.pageBytes; at != end {
				regions, start, end = append(regions, nil), at, at
			}
			end += s.pageBytes
			regions[len(regions)-1] = layer[start:end:end]
		}
	}
	return regions
}
