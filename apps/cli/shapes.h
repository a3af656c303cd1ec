#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/json.h"
#include "engine/engine.h"

namespace moe::cli {

// The MoE layer of a well-known model, for a benchmark.
struct Shape {
  std::string_view name;
  LayerOptions sizes;
};

inline constexpr Shape kQwen3 = {"qwen3-30b",
                                 {.hidden = 2048, .width = 768, .experts = 128, .top_k = 8}};

inline std::vector<std::string> NamesOf(std::span<const Shape> shapes) {
  std::vector<std::string> names(shapes.size());
  std::ranges::transform(shapes, names.begin(), &Shape::name);
  return names;
}

// Those of `known` that `names` lists, and then `custom` unless it is all 0; or else `usual`.
inline std::vector<Shape> ChooseShapes(std::span<const Shape> known,
                                       const std::vector<std::string>& names,
                                       const LayerOptions& custom, std::span<const Shape> usual) {
  std::vector<Shape> shapes;
  shapes.reserve(names.size() + 1);
  for (const std::string& name : names)
    shapes.push_back(*std::ranges::find(known, name, &Shape::name));
  if (custom.hidden > 0) shapes.push_back({"custom", custom});
  if (shapes.empty()) shapes.assign(usual.begin(), usual.end());
  return shapes;
}

// The start of a benchmark's result.
inline Json CellOf(const Shape& shape, int64_t tokens) {
  const auto& [name, sizes] = shape;
  return {{"shape", name},        {"hidden", sizes.hidden},
          {"width", sizes.width}, {"experts", sizes.experts},
          {"top_k", sizes.top_k}, {"tokens", tokens}};
}

}  // namespace moe::cli
