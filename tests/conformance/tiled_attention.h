#pragma once

#include <cmath>
#include <functional>
#include <string_view>
#include <vector>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {

// Cases of attention that cross the tiles of the tuned kernels, which have 64 to 192 rows.
inline void ForEachTiledAttention(Random& random, const std::function<void(const Case&)>& run) {
  // Tiles enough that a block takes several.
  std::vector<int> crowd(300);
  for (int& length : crowd) length = 1 + random.Below(24);
  // No sequences at all: a few rows look far back, past many that look nowhere.
  std::vector<int32_t> wild(700);
  for (int32_t& position : wild) position = random.Below(random.Below(50) == 0 ? 900 : 9) - 3;
  wild[650] = INT32_MAX;
  wild[651] = INT32_MIN;

  struct Layout {
    std::string_view name;
    std::vector<int32_t> positions;
    int kv_heads, group;
    int window = 0;
    double sharpness = 1.3;
  };
  for (const int64_t size : {64, 128}) {
    for (const Layout& layout : {Layout{"one_long", PackedPositions({901}), 1, 2},
                                 {"whole_tiles", PackedPositions({128, 256, 384}), 2, 1},
                                 {"ragged", PackedPositions({191, 1, 330, 63, 65, 119}), 1, 3},
                                 {"windowed", PackedPositions({610, 160}), 2, 2, 150},
                                 {"window_of_one", PackedPositions({200}), 1, 1, 1},
                                 {"crowd", PackedPositions(crowd), 5, 1},
                                 {"wild", wild, 1, 2},
                                 {"sharp", PackedPositions({420}), 1, 2, 0, 8}}) {
      const int64_t rows = std::ssize(layout.positions);
      const auto heads = [&](int count) { return ByToken(random.Values({rows, count * size})); };
      run({.name = Cat(layout.name, "_heads_of_", size),
           .inputs = {heads(layout.kv_heads * layout.group), heads(layout.kv_heads),
                      heads(layout.kv_heads), ByToken(Ints({rows}, layout.positions))},
           .attributes = {{"head_size", size},
                          {"scale", layout.sharpness / std::sqrt(size)},
                          {"window", layout.window}},
           .heavy = true});
    }
  }
}

}  // namespace moe::conformance
