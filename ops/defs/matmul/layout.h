#pragma once

// Where the groups of a grouped_matmul lie, for host and device code alike.

#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/base/rows.h"

namespace moe::matmul {

// The op's operands.
enum Operands : int { kA, kB, kC, kAlpha, kBeta, kM, kN, kK, kAScales, kBScales };

inline constexpr int64_t kMaxGroups = 1 << 16;
inline constexpr int64_t kMaxSize = 1 << 30;  // Of one group's M, N or K.
inline constexpr int kScaleBlock = 128;
// A size that the device holds.
inline constexpr int64_t kRagged = -1;

// The elements of a matrix, as it is stored, that share a scale: 2^row_shift rows by
// 2^column_shift columns, or all of them.
struct Scaling {
  bool blocked = false;
  int row_shift = 0;
  int column_shift = 0;

  MOE_HOST_DEVICE int64_t Across(int64_t columns) const {
    return CeilDiv(columns, int64_t{1} << column_shift);
  }
  MOE_HOST_DEVICE int64_t Count(int64_t rows, int64_t columns) const {
    return blocked ? CeilDiv(rows, int64_t{1} << row_shift) * Across(columns) : 1;
  }
  MOE_HOST_DEVICE int64_t Index(int64_t row, int64_t column, int64_t columns) const {
    return blocked ? (row >> row_shift) * Across(columns) + (column >> column_shift) : 0;
  }
  friend bool operator==(const Scaling&, const Scaling&) = default;
};

// What the host knows.
struct Form {
  int groups = 0;
  int64_t m = 0;  // Each is a constant or kRagged.
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  Scaling a_scaling;
  Scaling b_scaling;
  bool zero_rest = false;
};

// A number of elements for each packed operand. C is laid out as D is.
struct Places {
  // No buffer is this long, and kMaxGroups of these do not overflow.
  static constexpr int64_t kTooMany = int64_t{1} << 46;

  int64_t a = 0;
  int64_t b = 0;
  int64_t d = 0;
  int64_t a_scales = 0;
  int64_t b_scales = 0;

  MOE_HOST_DEVICE Places operator+(const Places& other) const {
    return {a + other.a, b + other.b, d + other.d, a_scales + other.a_scales,
            b_scales + other.b_scales};
  }
};

struct Group {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Places start;
};

// One of M, N and K.
struct Size {
  int64_t constant = 0;
  const int32_t* values = nullptr;
  bool offsets = false;  // The sizes are the differences of the values.

  MOE_HOST_DEVICE int64_t Of(int group) const {
    if (constant != kRagged) return constant;
    const int64_t size = offsets ? int64_t{values[group + 1]} - values[group] : values[group];
    return size < 0 ? 0 : size;
  }
};

// What the groups may fill of an operand. One that is left out sets no limit.
struct Room {
  Rows rows{INT64_MAX};
  int64_t columns = 1;

  MOE_HOST_DEVICE int64_t Count() const { return rows.Live() * columns; }
};

// The groups of one call. Only a running kernel may ask.
struct Layout {
  Form form;
  Size m, n, k;
  Room a, b, d, a_scales, b_scales;

  // Without its start.
  MOE_HOST_DEVICE Group SizesOf(int group) const { return {m.Of(group), n.Of(group), k.Of(group)}; }

  MOE_HOST_DEVICE Places ExtentsOf(const Group& g) const {
    if (g.m > kMaxSize || g.n > kMaxSize || g.k > kMaxSize) return {.d = Places::kTooMany};
    const auto capped = [](int64_t count) {
      return count < Places::kTooMany ? count : int64_t{Places::kTooMany};
    };
    return {
        capped(g.m * g.k), capped(g.k * g.n), capped(g.m * g.n),
        capped(form.transpose_a ? form.a_scaling.Count(g.k, g.m) : form.a_scaling.Count(g.m, g.k)),
        capped(form.transpose_b ? form.b_scaling.Count(g.n, g.k) : form.b_scaling.Count(g.k, g.n))};
  }

  // Whether a group that ends here is computed. Once one is not, no later one is.
  MOE_HOST_DEVICE bool Holds(const Places& end) const {
    return end.a <= a.Count() && end.b <= b.Count() && end.d <= d.Count() &&
           end.a_scales <= a_scales.Count() && end.b_scales <= b_scales.Count();
  }

  // Calls visit(index, group) for the groups that are computed, and returns where they end in D.
  template <typename Visit>
  int64_t ForEachGroup(Visit visit) const {
    Places start;
    for (int index = 0; index < form.groups; ++index) {
      Group group = SizesOf(index);
      group.start = start;
      const Places end = start + ExtentsOf(group);
      if (!Holds(end)) break;
      visit(index, group);
      start = end;
    }
    return start.d;
  }
};

}  // namespace moe::matmul
