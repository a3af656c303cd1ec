#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engine/cpp/model.h"
#include "serve/http.h"
#include "serve/scheduler.h"

namespace moe::serve {

struct ServerOptions {
  HttpOptions http;
  std::string name;     // Of the model.
  std::string alias;    // Another that requests may give.
  std::string api_key;  // Empty admits everyone.
  Capacity capacity;    // A 0 takes a default that suits the device.
  int64_t queue = 256;  // Sequences that may wait, beyond full batches.
  double drain_seconds = 30;
  int team_size = 1;  // The model's tensor_parallel. The ranks of a team take the same sequences.
  int64_t balance_steps = 0;  // Between balancings of the experts; 0 is never.
};

// One rank's part of a server. Rank 0 talks to the clients, and all take sequences.
class Server {
 public:
  // Rank 0 takes its port and reads the tokenizer, so that either fails before the weights load.
  // `group` is null for a rank that is alone. It and `checkpoint` outlive the server.
  Server(ServerOptions options, const Checkpoint& checkpoint, const Group* group);
  ~Server();

  struct Hooks {
    // Called on rank 0, once.
    std::function<void(const std::string& url, const Capacity&)> ready;
    std::function<void()> draining;
    // Polled on every rank. Once it holds on any, the server drains and Run returns.
    std::function<bool()> signalled;
  };
  // Collective. Idle ranks meet every `heartbeat_seconds`. Throws if a device or a rank fails.
  void Run(Model& model, double heartbeat_seconds, const Hooks& hooks);

 private:
  class Front;

  Context MakeContext(const Model& model);

  ServerOptions options_;
  CheckpointInfo info_;
  const Group* group_;
  std::unique_ptr<Front> front_;  // On rank 0.
};

}  // namespace moe::serve
