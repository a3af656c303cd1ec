#include "serve/routes.h"

#include <strings.h>

#include <ctime>
#include <memory>
#include <utility>

#include "serve/completion.h"

namespace moe::serve {
namespace {

constexpr const char* kJsonType = "application/json";

// Its time depends only on the length of `given`. `secret` is not empty.
bool SameSecret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

void RequireMethod(const Call& call, const std::string& method) {
  if (call.method() == method || (call.method() == "HEAD" && method == "GET")) return;
  throw ApiError(405, "this path takes " + method, "", "method_not_allowed");
}

}  // namespace

Routes::Routes(const ServedModel& model, Dispatcher& dispatcher, std::string api_key)
    : model_(model),
      dispatcher_(dispatcher),
      api_key_(std::move(api_key)),
      created_(std::time(nullptr)) {}

void Routes::Handle(Call& call) {
  const auto refuse = [&](const ApiError& error) {
    metrics_.CountResponse(error.status());
    call.Reply(error.status(), kJsonType, ErrorBody(error));
  };
  try {
    Route(call);
  } catch (const ApiError& error) {
    refuse(error);
  } catch (const std::exception& error) {
    refuse({500, error.what()});
  }
}

void Routes::Route(Call& call) {
  constexpr std::string_view kOneModel = "/v1/models/";
  const std::string& path = call.path();
  if (path != "/health") CheckKey(call);
  if (path == "/v1/completions" || path == "/v1/chat/completions") {
    RequireMethod(call, "POST");
    Complete(call, path == "/v1/completions" ? Endpoint::kCompletions : Endpoint::kChat);
  } else if (path == "/v1/models") {
    RequireMethod(call, "GET");
    call.Reply(200, kJsonType, ModelListBody(model_, created_));
  } else if (path.starts_with(kOneModel)) {
    RequireMethod(call, "GET");
    model_.CheckName(path.substr(kOneModel.size()));
    call.Reply(200, kJsonType, ModelBody(model_, created_));
  } else if (path == "/health") {
    RequireMethod(call, "GET");
    if (dispatcher_.closed()) throw ShuttingDown();
    call.Reply(200, kJsonType, R"({"status":"ok"})");
  } else if (path == "/metrics") {
    RequireMethod(call, "GET");
    call.Reply(200, "text/plain; version=0.0.4; charset=utf-8",
               metrics_.Page(dispatcher_.census(), model_.info.experts));
  } else {
    throw ApiError(404,
                   "there is no such path; there are /v1/models, /v1/completions, "
                   "/v1/chat/completions, /health and /metrics",
                   "", "unknown_url");
  }
}

void Routes::CheckKey(const Call& call) const {
  if (api_key_.empty()) return;
  constexpr std::string_view kScheme = "Bearer ";
  const std::string header = call.Header("Authorization");
  if (strncasecmp(header.c_str(), kScheme.data(), kScheme.size()) == 0 &&
      SameSecret(std::string_view(header).substr(kScheme.size()), api_key_)) {
    return;
  }
  throw ApiError(401, "the API key is missing or wrong; send 'Authorization: Bearer KEY'", "",
                 "invalid_api_key");
}

void Routes::Complete(Call& call, Endpoint endpoint) {
  Request request = ParseRequest(endpoint, call.ReadBody());
  const bool stream = request.stream;
  const auto completion =
      std::make_shared<Completion>(std::move(request), model_, dispatcher_, metrics_);
  if (stream) {
    call.Stream("text/event-stream", [&call, completion](const Call::Send& send) {
      return completion->Stream(call, send);
    });
  } else if (std::optional<std::string> body = completion->Collect(call)) {
    call.Reply(200, kJsonType, *std::move(body));
  } else {
    // For a client that has closed only its own half, and still listens.
    call.Reply(400, kJsonType, ErrorBody({400, "the client closed the connection"}));
  }
}

}  // namespace moe::serve
