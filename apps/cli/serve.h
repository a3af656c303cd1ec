#pragma once

#include <optional>
#include <string>

#include "cli/commands.h"
#include "serve/server.h"

namespace moe::cli {

struct ServeOptions : RankedOptions {
  serve::ServerOptions server;
  std::optional<std::string> api_key;
  bool batch_invariant = false;
  int64_t expert_replicas = 0;
};
void Serve(const ServeOptions& options);

}  // namespace moe::cli
