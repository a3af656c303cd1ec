#include "cli/serve.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "cli/console.h"
#include "cli/models.h"
#include "cli/rank.h"

namespace moe::cli {
namespace {

constexpr const char* kKeyVariable = "ENGINE_API_KEY";
// An idle server notices a signal, or a rank that has died, within so long.
constexpr double kServerHeartbeatSeconds = 0.1;

std::atomic<bool> drain_asked = false;

// Unlike an InterruptScope, this leaves the exit status 0. The same signal again ends the process.
void DrainOnSignals() {
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = [](int /*signal*/) { drain_asked = true; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(signal, &action, nullptr);
  }
}

// An empty key is more likely a script's mistake than a wish to admit everyone.
std::string ApiKeyOf(const ServeOptions& options) {
  const char* key = options.api_key ? options.api_key->c_str() : std::getenv(kKeyVariable);
  if (key == nullptr) return "";
  if (*key == '\0') throw Failure(options.api_key ? "--api-key" : kKeyVariable, " is empty");
  return key;
}

// A hub name stays whole, and a path gives its last part.
std::string ServedNameOf(const std::string& model) {
  std::error_code error;
  if (!std::filesystem::exists(model, error)) return model;
  std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return path.extension() == ".moe" ? path.stem() : path.filename();
}

void AnnounceServer(const serve::ServerOptions& options, const std::string& place,
                    const std::string& url, const serve::Capacity& sizes) {
  const std::string& host = options.http.host;
  if (options.api_key.empty() && !host.starts_with("127.") && host != "::1" &&
      host != "localhost") {
    Complain("note: there is no --api-key, so anyone who can reach ", host, " can use the model");
  }
  Note("serving '", options.name, "' on ", place, ": batch ", sizes.batch, ", context ",
       sizes.context, ", cache of ", Count(sizes.cache_tokens, "token"));
  Print("listening on ", url, "\n");
}

void ServeOnRank(const ServeOptions& options, const Rank& rank, const Checkpoint& checkpoint) {
  if (LanguageInfoOf(checkpoint).experts == 0 && options.server.balance_steps > 0)
    throw Failure("--balance-every needs a model with equally many experts in each MoE layer");
  serve::Server server(options.server, checkpoint, rank.target().group);
  Model model = rank.Load(checkpoint);
  if (rank.owns_process()) DrainOnSignals();
  server.Run(
      model, std::min(options.group.deadline_seconds / 4, kServerHeartbeatSeconds),
      {.ready = std::bind_front(AnnounceServer, options.server, rank.Place(model.device_name())),
       .draining = [] { Note("finishing the open requests; the same signal again ends them"); },
       .signalled = [] { return drain_asked.load(); }});
}

}  // namespace

void Serve(const ServeOptions& options) {
  ServeOptions settled = options;
  serve::ServerOptions& server = settled.server;
  if (server.capacity.cache_tokens > 0 && server.capacity.context > server.capacity.cache_tokens) {
    throw Failure("--cache-tokens is ", server.capacity.cache_tokens,
                  ", which cannot hold one sequence of --context ", server.capacity.context);
  }
  server.api_key = ApiKeyOf(options);
  server.team_size = options.target.tensor_parallel;
  server.alias = server.name.empty() ? options.model : server.name;
  if (server.name.empty()) server.name = ServedNameOf(options.model);
  if (options.batch_invariant) settled.target.kernels = "invariant";
  if (server.balance_steps > 0) settled.target.expert_replicas = options.expert_replicas;
  OnEachRank(settled, OpenModel, std::bind_front(ServeOnRank, std::cref(settled)));
}

}  // namespace moe::cli
