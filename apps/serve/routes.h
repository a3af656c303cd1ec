#pragma once

#include <cstdint>
#include <string>

#include "serve/dispatcher.h"
#include "serve/http.h"
#include "serve/metrics.h"
#include "serve/served_model.h"

namespace moe::serve {

// What the server answers at each path. Thread-safe.
class Routes {
 public:
  // An empty `api_key` admits everyone.
  Routes(const ServedModel& model, Dispatcher& dispatcher, std::string api_key);

  void Handle(Call& call);

 private:
  void Route(Call& call);
  void CheckKey(const Call& call) const;
  void Complete(Call& call, Endpoint endpoint);

  const ServedModel& model_;
  Dispatcher& dispatcher_;
  const std::string api_key_;
  const int64_t created_;
  Metrics metrics_;
};

}  // namespace moe::serve
