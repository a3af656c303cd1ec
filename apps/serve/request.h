#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/cpp/context.h"
#include "engine/cpp/text.h"

namespace moe::serve {

enum class Endpoint { kCompletions, kChat };

// A request's body, checked as far as that is possible without the model.
struct Request {
  Endpoint endpoint = Endpoint::kCompletions;
  std::optional<std::string> model;
  std::vector<std::variant<std::string, Tokens>> prompts;  // Of completions; at least one.
  std::vector<Message> messages;                           // Of chat; at least one.
  std::optional<std::string> reasoning_effort;
  std::optional<int64_t> max_tokens;
  int64_t n = 1;
  Sampling sampling = {.temperature = 1};  // Without its seed.
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;  // None is empty.
  int32_t logprobs = -1;          // As in Job.
  bool ignore_eos = false;
  bool stream = false;
  bool include_usage = false;
};

// Takes any bytes, in time and memory that are linear in them. Throws an ApiError with status 400
// that names the field at fault.
Request ParseRequest(Endpoint endpoint, std::string_view body);

}  // namespace moe::serve
