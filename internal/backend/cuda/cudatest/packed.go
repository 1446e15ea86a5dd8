package cudatest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// packedScript builds the module of the kernel, for packed weights, FP8 KV, a rare head size or recurrent layers, that
// it is given the name of. There are over a hundred such modules, so the stand-in runs it when it first misses one.
func (e Emulator) packedScript() string {
	var cases strings.Builder
	for _, module := range slices.Concat(packedModules(), kernels.FP8KVModules(), kernels.RareModules(), kernels.RecurrenceModules()) {
		flags := strings.Join(slices.Concat(commonFlags(), kernelFlags(".", module, "-O2")), " ")
		fmt.Fprintf(&cases, "*%s) link=%s; library='%s'; set -- %s ;;\n", module.Symbol(""), kernelLibrary(module), e.storedKernels(module, module.Files(), "-O2"), flags)
	}
	return `cd "$(dirname "$0")"
case $1 in
` + cases.String() + `*) exit 1 ;;
esac
exec 9>"$library.lock"
flock 9
[ -f "$library" ] || { g++ "$@" -o "$library.partial" && mv "$library.partial" "$library"; } || exit
[ -h "$link" ] || ln -s "$library" "$link"
`
}

func packedModules() (all []kernels.Module) {
	const cols = 256
	for _, rounding := range []backend.DType{backend.BF16, backend.F16} {
		for stored := backend.FP8; stored <= backend.Uint4; stored++ {
			for scale := backend.F32; scale <= backend.E8M0; scale++ {
				for _, e := range []backend.Encoding{{}, {Zeros: true}, {Reordered: true}, {Zeros: true, Reordered: true}} {
					e.DType, e.ScaleType, e.Rounding = stored, scale, rounding
					for e.GroupCols = 16; e.GroupCols < cols; e.GroupCols += 16 {
						if module := kernels.PackedModule(e); e.Check(cols) == nil && !slices.Contains(all, module) {
							all = append(all, module)
						}
					}
				}
			}
		}
	}
	return all
}
