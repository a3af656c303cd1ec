// The body of a request to either endpoint of the server.

#include "serve/request.h"

#include "serve/api_error.h"
#include "tests/fuzz/target.h"

namespace moe::fuzz {
namespace {

Status ParseFor(serve::Endpoint endpoint, std::string_view body) try {
  const serve::Request request = serve::ParseRequest(endpoint, body);
  Expect(request.messages.empty() != request.prompts.empty(), "there is something to answer");
  Expect(request.n >= 1 && request.max_tokens.value_or(1) >= 1, "counts are positive");
  const auto& sampling = request.sampling;
  Expect(sampling.temperature >= 0 && sampling.top_p > 0 && sampling.top_k >= 0,
         "the sampler will take the settings");
  return OkStatus();
} catch (const serve::ApiError& error) {
  Expect(error.status() == 400, "the client is told that the fault is its own");
  return InvalidArgument(error.what());
}

Status RunRequest(std::string_view body) {
  const Status chat = ParseFor(serve::Endpoint::kChat, body);
  const Status completion = ParseFor(serve::Endpoint::kCompletions, body);
  return chat.ok() ? chat : completion;
}

Inputs RequestSeeds() {
  return {
      R"({"model": "m", "max_completion_tokens": 9, "n": 2, "temperature": 0.5, "top_p": 0.25,
          "messages": [{"role": "developer", "content": "a"},
                       {"role": "assistant", "content": "\"[", "refusal": null, "tool_calls": []},
                       {"role": "user", "content": [{"type": "text", "text": "\ud83d\ude00"}]}],
          "top_k": 3, "seed": -1, "stop": ["x", "yz"], "logprobs": true, "top_logprobs": 4,
          "stream": true, "stream_options": {"include_usage": true}, "logit_bias": {}, "tools": [],
          "tool_choice": "none", "response_format": {"type": "text"}, "modalities": ["text"]})",
      R"({"prompt": "a", "max_tokens": 3, "logprobs": 2, "echo": false, "suffix": "", "stop": "."})",
      R"({"prompt": [[1, 2], "b"], "best_of": 1, "ignore_eos": true, "repetition_penalty": 1})",
      R"({"prompt": [1, 2, 3], "presence_penalty": 0, "user": "u", "metadata": {"a": 1e3}})"};
}

const Registration kRequest({
    .name = "request",
    .run = RunRequest,
    .seeds = RequestSeeds,
    .mutate = [](Mutator& mutator, std::string& input) { mutator.Json(input); },
    .words = "system name function_call functions audio annotations include_obfuscation min_p "
             "reasoning_effort auto 1e999 -0 18446744073709551616 \\u0000 \\ud800 [[[[ {\"a\":",
});

}  // namespace
}  // namespace moe::fuzz
