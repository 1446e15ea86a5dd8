package golden

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
)

// LogitsAndState is [Logits] for a checkpoint with recurrent layers. It also checks the bytes of the
// state that the prompt leaves, since those travel between workers whose KVFormat is equal.
func LogitsAndState(t *testing.T, device backend.Device, checkpoint string) {
	t.Helper()
	keeper := &stateKeeper{Device: device}
	Logits(t, keeper, checkpoint)
	sum := sha256.New()
	for layer := range keeper.pool.Layout().Layers {
		check(t, keeper.pool.Export(layer, keeper.slots, eachRegion(func(region []byte) { sum.Write(region) })))
	}
	info := device.Info()
	compare(t, fmt.Sprintf("state %s %s %s", info.KVFormat, info.Arithmetic, checkpoint), sum, "the version of the KV format")
}

// stateKeeper remembers its pool of state, which it clears, since a step leaves parts of a slot unwritten.
type stateKeeper struct {
	backend.Device
	pool  backend.StatePool
	slots []int32
}

func (k *stateKeeper) NewStatePool(layout backend.StateLayout, slots int) (_ backend.StatePool, err error) {
	for slot := range int32(slots) {
		k.slots = append(k.slots, slot)
	}
	k.pool, err = k.Device.NewStatePool(layout, slots)
	for layer := 0; err == nil && layer < layout.Layers; layer++ {
		err = k.pool.Import(layer, k.slots, eachRegion(func(region []byte) { clear(region) }))
	}
	return k.pool, err
}

func eachRegion(visit func([]byte)) func([][]byte) error {
	return func(regions [][]byte) error {
		for _, region := range regions {
			visit(region)
		}
		return nil
	}
}
