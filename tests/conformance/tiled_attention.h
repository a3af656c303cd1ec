#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>
#include <vector>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {

// Cases of attention whose values are shorter than its keys.
inline void ForEachShortValues(Random& random, const std::function<void(const Case&)>& run) {
  const std::vector<int32_t> positions = PackedPositions({17, 1, 70, 2});
  const int64_t rows = std::ssize(positions);
  for (const auto& [heads, value_size] :
       {std::pair(Heads{2, 3, 22}, int64_t{9}), {{1, 1, 192}, 128}}) {
    const auto values = [&](int64_t columns) { return ByToken(random.Values({rows, columns})); };
    run({Cat(heads.name(), "_values_of_", value_size),
         {values(heads.q_columns()), values(heads.kv_columns()),
          values(heads.kv_heads * value_size), ByToken(Ints({rows}, positions))},
         {{"head_size", heads.size}, {"scale", heads.scale()}}});
  }
}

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
  for (const int64_t size : {64, 128, 192}) {
    for (const Layout& layout : {Layout{"one_long", PackedPositions({901}), 1, 2},
                                 {"whole_tiles", PackedPositions({128, 256, 384}), 2, 1},
                                 {"ragged", PackedPositions({191, 1, 330, 63, 65, 119}), 1, 3},
                                 {"windowed", PackedPositions({610, 160}), 2, 2, 150},
                                 {"window_of_one", PackedPositions({200}), 1, 1, 1},
                                 {"crowd", PackedPositions(crowd), 5, 1},
                                 {"wild", wild, 1, 2},
                                 {"sharp", PackedPositions({420}), 1, 2, 0, 8}}) {
      const int64_t rows = std::ssize(layout.positions);
      const auto heads = [&](int count, int64_t each) {
        return ByToken(random.Values({rows, count * each}));
      };
      run({.name = Cat(layout.name, "_heads_of_", size),
           .inputs = {heads(layout.kv_heads * layout.group, size), heads(layout.kv_heads, size),
                      heads(layout.kv_heads, std::min<int64_t>(size, 128)),
                      ByToken(Ints({rows}, layout.positions))},
           .attributes = {{"head_size", size},
                          {"scale", layout.sharpness / std::sqrt(size)},
                          {"window", layout.window}},
           .heavy = true});
    }
  }
}

}  // namespace moe::conformance
