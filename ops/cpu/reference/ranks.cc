// The ops on either side of an exchange between ranks.

#include <algorithm>
#include <cstring>

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {
namespace {

// -1 for an id outside the table.
int32_t HomeOf(const Tensor& homes, int32_t id) {
  return id >= 0 && id < homes.dims[0] ? homes.as<const int32_t>()[id] : -1;
}

}  // namespace

void PickRanks(const Launch& op) {
  const auto* ids = op.in(0).as<const int32_t>();
  const auto* weights = op.in(1).as<const float>();
  auto* counts = op.out(0).as<int32_t>();
  auto* slots = op.out(1).as<int32_t>();
  auto* sent_ids = op.out(2).as<int32_t>();
  auto* sent_weights = op.out(3).as<float>();
  const int64_t ranks = op.out(0).dims[0];
  const int64_t capacity = op.out(2).dims[0] / ranks;
  const int64_t top_k = op.in(0).dims[1];
  const int64_t per_rank = op.attributes.Int("per_rank");
  const int64_t skipped_rank = op.attributes.Int("skipped_rank");
  std::fill_n(counts, ranks, 0);
  std::fill_n(sent_ids, op.out(2).dims.Count(), -1);
  std::fill_n(sent_weights, op.out(3).dims.Count(), 0);

  for (int64_t pair = 0; pair < op.in(0).rows().Live() * top_k; ++pair) {
    const int32_t home = HomeOf(op.in(2), ids[pair]);
    const int64_t rank = home / per_rank;
    slots[pair] = -1;
    if (home < 0 || rank == skipped_rank) continue;
    const int64_t k = pair % top_k;
    const bool first = std::none_of(ids + pair - k, ids + pair, [&](int32_t id) {
      return HomeOf(op.in(2), id) >= 0 && HomeOf(op.in(2), id) / per_rank == rank;
    });
    if (first) slots[pair] = rank * capacity + counts[rank]++;
    const int64_t row = rank * capacity + counts[rank] - 1;
    sent_ids[row * top_k + k] = home % per_rank;
    sent_weights[row * top_k + k] = weights[pair];
  }
}

void OwnExperts(const Launch& op) {
  const int64_t per_rank = op.attributes.Int("per_rank");
  const int64_t rank = op.attributes.Int("rank");
  for (int64_t pair = 0; pair < op.in(0).rows().Live() * op.in(0).dims[1]; ++pair) {
    const int32_t home = HomeOf(op.in(1), op.in(0).as<const int32_t>()[pair]);
    op.out().as<int32_t>()[pair] = home >= 0 && home / per_rank == rank ? home % per_rank : -1;
  }
}

void PickReplicas(const Launch& op) {
  const int64_t top_k = op.in(0).dims[1];
  const int64_t experts = op.in(1).dims[0];
  const int64_t width = op.in(1).dims[1];
  const auto slot_of = [&](int32_t id, int64_t token) {
    if (id < 0 || id >= experts) return -1;
    const int32_t* row = op.in(1).as<const int32_t>() + id * width;
    return row[0] > 0 && row[0] < width ? row[1 + token % row[0]] : -1;
  };
  for (int64_t pair = 0; pair < op.in(0).rows().Live() * top_k; ++pair)
    op.out().as<int32_t>()[pair] = slot_of(op.in(0).as<const int32_t>()[pair], pair / top_k);
}

void ScatterRows(const Launch& op) {
  const auto* slots = op.in(1).as<const int32_t>();
  const int64_t top_k = op.in(1).dims[1];
  const int64_t bytes = op.out().dims[1] * SizeOf(op.out().dtype);
  for (int64_t pair = 0; pair < op.in(1).rows().Live() * top_k; ++pair) {
    if (slots[pair] < 0) continue;
    std::memcpy(op.out().as<char>() + slots[pair] * bytes,
                op.in(0).as<char>() + pair / top_k * bytes, bytes);
  }
}

void SumRows(const Launch& op) {
  const Matrix rows(op.in(0));
  const auto* slots = op.in(1).as<const int32_t>();
  const int64_t top_k = op.in(1).dims[1];
  op.Generate(op.out(), [&](int64_t token, int64_t i) {
    double sum = 0;
    for (int64_t pair = token * top_k; pair < (token + 1) * top_k; ++pair) {
      if (slots[pair] >= 0) sum += rows(slots[pair], i);
    }
    return sum;
  });
}

void SumBlocks(const Launch& op) {
  const Matrix x(op.in(0));
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    double sum = 0;
    for (; row < op.in(0).dims[0]; row += op.out().dims[0]) sum += x(row, i);
    return sum;
  });
}

void ClipSequences(const Launch& op) {
  const auto* sequences = op.in(0).as<const int32_t>();
  auto* clipped = op.out().as<int32_t>();
  const int64_t length = op.in(1).rows().Live();
  const int64_t start = op.attributes.Int("chunk") * length;
  for (int64_t s = 0; s < op.in(0).rows().Live(); ++s) {
    const int64_t first = std::max<int64_t>(sequences[2 * s] - start, 0);
    const int64_t end = std::min(sequences[2 * s] + sequences[2 * s + 1] - start, length);
    clipped[2 * s] = end > first ? first : 0;
    clipped[2 * s + 1] = end > first ? end - first : 0;
  }
}

void SpreadOffsets(const Launch& op) {
  const int64_t slices = op.attributes.Int("slices");
  const int64_t later = slices - 1 - op.attributes.Int("slice");
  for (int64_t i = 0; i < op.out().dims[0]; ++i)
    op.out().as<int32_t>()[i] = op.in(0).as<const int32_t>()[(i + later) / slices];
}

void CountLoad(const Launch& op) {
  for (int64_t pair = 0; pair < op.in(0).rows().Live() * op.in(0).dims[1]; ++pair) {
    const int32_t id = op.in(0).as<const int32_t>()[pair];
    if (id >= 0 && id < op.in(1).dims[0]) ++op.in(1).as<int64_t>()[id];
  }
}

}  // namespace moe::cpu::reference
