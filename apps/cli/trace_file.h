#pragma once

#include <optional>
#include <string>
#include <utility>

#include "cli/rank.h"
#include "engine/experimental/tools.h"

namespace moe::cli {

// What --trace FILE asks of one rank. Without a path it traces nothing.
class TraceFile {
 public:
  TraceFile(std::optional<std::string> path, const Model& model) : path_(std::move(path)) {
    if (path_) trace_ = experimental::Trace::Create(model).value();
  }

  // Null without a path.
  experimental::Trace* trace() { return trace_ ? &*trace_ : nullptr; }

  // Collective.
  void Write(const Rank& rank) const {
    if (!trace_) return;
    const std::string json = trace_->ToJson().value();
    if (rank.leads()) experimental::WriteFile(*path_, json).value();
  }

 private:
  std::optional<std::string> path_;
  std::optional<experimental::Trace> trace_;
};

}  // namespace moe::cli
