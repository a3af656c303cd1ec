#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "graph/validate.h"
#include "ops/base/status.h"

namespace moe::hub {

// The settings of a JSON file that transformers wrote. A getter gives its fallback for a key that
// is missing or null, and also for a bad value, whose error sticks: so a family reads as a plain
// list of settings, and status() is asked once at the end.
class Config {
 public:
  static StatusOr<Config> Parse(std::string_view text);

  const Status& status() const;

  // There, and neither null nor an empty object.
  bool Has(std::string_view key) const;
  // There, and null. For the few keys whose null means something other than their default.
  bool IsNull(std::string_view key) const;

  bool Bool(std::string_view key, bool fallback) const;
  // A whole number from `least` to `most`. 2.0 counts as 2.
  int64_t Int(std::string_view key, int64_t fallback, int64_t least = 1,
              int64_t most = kMaxExtent) const;
  // A number that f32 can hold.
  double Float(std::string_view key, double fallback) const;
  double Positive(std::string_view key, double fallback) const;
  // Positive, or 0 for no limit: missing, null or infinite.
  double Limit(std::string_view key) const;
  std::string String(std::string_view key, std::string_view fallback) const;
  // A lone value counts as a list of one.
  std::vector<int64_t> Ints(std::string_view key) const;
  std::vector<std::string> Strings(std::string_view key) const;
  // A nested object, whose errors are ours. Empty when there is none.
  Config Section(std::string_view key) const;

  // Records that the value of `key` is wrong: "KEY is VALUE, expected `expected`".
  void Reject(std::string_view key, std::string_view expected) const;
  // Records that it is a setting that the engine lacks: "KEY is VALUE, but `reason`".
  void Refuse(std::string_view key, std::string_view reason) const;

 private:
  struct Document;

  Config(std::shared_ptr<Document> document, const nlohmann::json* object, std::string prefix);

  // Null for a key that is missing or null.
  const nlohmann::json* Find(std::string_view key) const;
  std::vector<const nlohmann::json*> Items(std::string_view key) const;
  std::string Show(std::string_view key) const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* object_;  // Within the document, or null for an empty section.
  std::string prefix_;            // "rope_scaling."
};

}  // namespace moe::hub
