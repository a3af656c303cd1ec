#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ops/select/selector.h"

namespace moe {

// What is known of one device's kernels under one driver, set of libraries and build.
struct KernelFacts {
  // "grouped_gemm:hopper bf16 bf16"
  static std::string KeyOf(const Variant& variant, Precision precision) {
    return Cat(variant.FullName(), " ", precision.activation, " ", precision.weight);
  }

  std::map<std::string, Verdict> verdicts;
  TunedChoices choices;

  bool empty() const { return verdicts.empty() && choices.empty(); }
};

// A file of such facts in a folder, which any number of processes may share. Each replaces the file
// whole, so at worst one's news is lost and found out again.
class KernelCache {
 public:
  KernelCache(const std::filesystem::path& folder, const Device& device);

  const std::filesystem::path& path() const { return path_; }
  // Nothing, where the file is missing, damaged or another's.
  KernelFacts Read() const;
  // Adds `news` to what the file holds. An empty choice takes one away.
  Status Add(const KernelFacts& news) const;

 private:
  std::string identity_;
  std::filesystem::path path_;
};

}  // namespace moe
