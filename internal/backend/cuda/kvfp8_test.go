//go:build cudatest

package cuda

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// fp8Pool fills a pool with random FP8 rows and scales or, for KV16, with the values that they stand
// for. Each byte that the chunk cannot see is 0xff, which as a scale is NaN.
func fp8Pool(kv backend.KVType) func(*attending, *rand.Rand) backend.KVPool {
	return func(a *attending, random *rand.Rand) backend.KVPool {
		layout := a.scatter(random, kv)
		pages, partBytes := bytes.Repeat([]byte{0xff}, len(a.table)*layout.PageBytes()), a.pageSize*a.headDim*kv.Size()
		for row := range len(a.table) * a.kvHeads * 2 * a.pageSize {
			slot, isValue, head := row%a.pageSize, row/a.pageSize%2, row/a.pageSize/2
			if !a.sees(head/a.kvHeads*a.pageSize + slot) {
				continue
			}
			own, scale := pages[head*layout.HeadBytes():][:layout.HeadBytes()], []byte{byte(127 - 6 - random.IntN(4))}
			elements := own[isValue*(len(own)-partBytes):]
			for i := slot * a.headDim; i < (slot+1)*a.headDim; i++ {
				code := []byte{byte(random.IntN(2)<<7 | random.IntN(0x7f))}
				if kv == backend.KVFP8 {
					elements[i], own[partBytes+isValue*a.pageSize+slot] = code[0], scale[0]
				} else {
					a.chunkCase.element.Put(elements, i, backend.FP8.Value(code, 0)*backend.E8M0.Value(scale, 0))
				}
			}
		}
		return a.poolOf(layout, pages)
	}
}

func TestEveryRouteOverFP8HasTheBitsOfItsTwinIn16(t *testing.T) {
	for _, c := range []chunkCase{
		{element: backend.BF16, heads: 4, kvHeads: 2, headDim: 64, pageSize: 48, prefix: 530, tokens: 20},
		{element: backend.F16, heads: 7, kvHeads: 1, headDim: 128, pageSize: 5, window: 600, prefix: 790, tokens: 12},
		{element: backend.BF16, heads: 2, kvHeads: 2, headDim: 256, pageSize: 1, prefix: 520, tokens: 10},
		{element: backend.BF16, heads: 6, kvHeads: 1, headDim: 96, pageSize: 7, prefix: 520, tokens: 10},
	} {
		want := c.prepareWith(t, 1, fp8Pool(backend.KV16)).attend(c.tokens)
		for variant := range kernels.TileShapes(c.headDim) {
			t.Run(fmt.Sprint(c, ", variant ", variant), func(t *testing.T) {
				tiles, splits := steer(t, c.headDim, variant)
				a := c.prepareWith(t, c.tokens, fp8Pool(backend.KVFP8))
				check := func(kernel string, length int) {
					var got string
					if launches := a.launches(func() { got = a.attend(length) }); got != want || launches[kernel] == 0 {
						t.Errorf("%v gave %s, want %s from %s", launches, got, want, kernel)
					}
				}
				check(splits, 1)
				check(tiles, c.tokens)
				a.plan.inputs.multiprocessors = math.MaxInt32
				check("merge_tiles", c.tokens)
			})
		}
	}
}
