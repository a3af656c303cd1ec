// The sizes of a step that only the device knows.

#include <algorithm>
#include <numeric>

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/live_counts.h"
#include "ops/defs/paging.h"

namespace moe::cpu::reference {

void LocateRows(const Launch& op) {
  const int64_t count = op.in(1).rows().Live();
  const int64_t width = count > 0 ? op.in(3).rows().Live() / count : 0;
  auto* sequences = op.out(2).as<int32_t>();
  auto* totals = op.out(3).as<int32_t>();
  int64_t first = totals[1] = 0;
  for (int64_t s = 0; s < count; ++s) {
    const int64_t room = std::min(op.in(0).rows().Live() - first, width * kPageTokens);
    const int64_t rows = std::clamp<int64_t>(op.in(1).as<const int32_t>()[s], 0, room);
    const int64_t length =
        std::clamp<int64_t>(op.in(2).as<const int32_t>()[s], rows, width * kPageTokens);
    std::iota(op.out(0).as<int32_t>() + first, op.out(0).as<int32_t>() + first + rows,
              length - rows);
    std::fill_n(op.out(1).as<int32_t>() + first, rows, s * width);
    sequences[2 * s] = rows > 0 ? first : 0;
    sequences[2 * s + 1] = rows;
    if (rows > 0) totals[1] = s + 1;
    first += rows;
  }
  totals[0] = first;
}

void LiveCounts(const Launch& op) {
  const KnownCounts known(op.call);
  for (int symbol = 0; symbol < kSymbolCount; ++symbol)
    op.out().as<int32_t>()[symbol] = known.CountOf(static_cast<Symbol>(symbol));
}

}  // namespace moe::cpu::reference
