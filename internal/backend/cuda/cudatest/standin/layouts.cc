// Compares the emulator's fragment layouts with CUTLASS's, since a kernel and its emulator can share
// one misreading. It prints the number of cells that agree, or the first that does not.
#include <cstdio>
#include <cute/layout.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "fragments.h"

using namespace standin;

static int agreed = 0;

// CUTLASS maps (lane, value) to an offset: column-major in an M by K, N by K or M by N matrix for mma,
// and in bits of the 32 rows of 16 bytes for ldmatrix.
template <class Layout, class Offset>
static void compare(const char* name, int bits, Offset offset) {
  for (int lane = 0; lane < 32; lane++) {
    for (int v = 0; v * bits < cute::size<1>(Layout{}); v++, agreed++) {
      const int theirs = Layout{}(lane, v * bits), ours = offset(lane, v) * bits;
      if (ours == theirs) continue;
      std::printf("%s: value %d of lane %d is at %d, and in CUTLASS at %d\n", name, v, lane, ours, theirs);
      std::exit(1);
    }
  }
}

template <class Operation>
static void compare_mma() {
  using Traits = cute::MMA_Traits<Operation>;
  compare<typename Traits::ALayout>("A", 1, [](int l, int v) { return a_cell(l, v).row + 16 * a_cell(l, v).column; });
  compare<typename Traits::BLayout>("B", 1, [](int l, int v) { return b_cell(l, v).column + 8 * b_cell(l, v).row; });
  compare<typename Traits::CLayout>("C", 1, [](int l, int v) { return c_cell(l, v).row + 16 * c_cell(l, v).column; });
}

template <class Operation>
static void compare_load(bool transposed) {
  using Traits = cute::Copy_Traits<Operation>;
  compare<typename Traits::SrcLayout>("ldmatrix rows", 16, [](int l, int v) { return 8 * l + v; });
  compare<typename Traits::DstLayout>("ldmatrix", 16, [=](int l, int v) {
    return 8 * loaded_cell(l, v, transposed).row + loaded_cell(l, v, transposed).column;
  });
}

int main() {
  compare_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN>();
  compare_mma<cute::SM80_16x8x16_F32F16F16F32_TN>();
  compare_load<cute::SM75_U32x4_LDSM_N>(false);
  compare_load<cute::SM75_U16x8_LDSM_T>(true);
  std::printf("%d", agreed);
}
