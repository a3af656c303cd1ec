#pragma once

// What a user does with a model, from opening it to a step, at any scale. All on the CPU, through
// the public interface.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace moe::test {

struct Scale {
  int64_t layers;
  int64_t experts;
  int64_t tokens;  // Of a step, in sequences of 64, so that attention's work is linear in them too.
};

struct NamedScale {
  std::string name;
  Scale scale;
};
// `usual` with ten times its layers, its experts or its tokens.
std::vector<NamedScale> Tenfold(const Scale& usual);

// Does the work once, and throws if that fails.
using Work = std::function<void()>;

struct Workload {
  std::string_view name;
  Work (*prepare)(const Scale& scale);
  bool only_plans = false;  // It reads no weight, and its model has the widths of Qwen3-235B.
};
std::span<const Workload> Workloads();

}  // namespace moe::test
