#include "serve/served_model.h"

#include <unistd.h>

#include <algorithm>

#include "serve/api_error.h"

namespace moe::serve {
namespace {

constexpr int64_t kDefaultCompletionTokens = 16;
// Between the seeds of a request's choices, so that they are not those of the next few seeds.
constexpr uint64_t kSeedStride = 0x9E3779B97F4A7C15;

Tokens EncodedOrRefused(Result<Tokens> ids, const char* field) {
  if (ids) return *std::move(ids);
  const moe_code code = ids.error().code();
  if (code == MOE_NOT_FOUND || code == MOE_UNSUPPORTED) {
    throw ApiError(400, "this model has no chat format that the server knows; use /v1/completions",
                   field, "unsupported_value");
  }
  throw ApiError(400, ids.error().what(), field, "invalid_value");
}

Tokens ChatPromptOf(const Tokenizer& tokenizer, const Request& request) {
  Result<Tokens> ids = tokenizer.EncodeChat(request.messages, request.reasoning_effort);
  if (!ids && request.reasoning_effort && ids.error().code() == MOE_UNSUPPORTED) {
    throw ApiError(400, "'reasoning_effort' is not supported by this model; leave it out",
                   "reasoning_effort", "unsupported_parameter");
  }
  return EncodedOrRefused(std::move(ids), "messages");
}

// A step would refuse such a prompt, and so end the server. A tokenizer may have more ids than its
// model.
Tokens Checked(Tokens ids, int64_t vocabulary, const char* field) {
  if (ids.empty()) throw ApiError(400, "the prompt has no tokens", field, "invalid_value");
  const int32_t largest = std::ranges::max(ids);
  if (largest < vocabulary) return ids;
  throw ApiError(400,
                 "token id " + std::to_string(largest) + " is past the vocabulary of " +
                     std::to_string(vocabulary),
                 field, "invalid_value");
}

std::vector<Tokens> PromptsOf(const ServedModel& model, const Request& request) {
  const int64_t vocabulary = model.info.vocabulary;
  if (request.endpoint == Endpoint::kChat) {
    return {Checked(ChatPromptOf(model.tokenizer, request), vocabulary, "messages")};
  }
  std::vector<Tokens> prompts;
  for (const auto& prompt : request.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    Tokens ids =
        text != nullptr
            ? EncodedOrRefused(model.tokenizer.Encode(*text, {.add_special = true}), "prompt")
            : std::get<Tokens>(prompt);
    prompts.push_back(Checked(std::move(ids), vocabulary, "prompt"));
  }
  return prompts;
}

int64_t MaxTokensOf(const Request& request, int64_t prompt, int64_t context) {
  const bool chat = request.endpoint == Endpoint::kChat;
  const int64_t room = context - prompt;
  if (const int64_t least = request.max_tokens.value_or(1); least > room) {
    throw ApiError(400,
                   "the maximum context length is " + std::to_string(context) +
                       " tokens, but the prompt has " + std::to_string(prompt) +
                       " and the answer may take " + std::to_string(least),
                   chat ? "messages" : "prompt", "context_length_exceeded");
  }
  return request.max_tokens.value_or(chat ? room : std::min(room, kDefaultCompletionTokens));
}

}  // namespace

void ServedModel::CheckName(const std::string& given) const {
  if (given == name || given == alias) return;
  throw ApiError(404, "there is no such model; this server has '" + name + "'", "model",
                 "model_not_found");
}

std::vector<Job> ServedModel::JobsFor(const Request& request, int64_t most) const {
  if (request.model) CheckName(*request.model);
  const bool chat = request.endpoint == Endpoint::kChat;
  if (const int64_t choices = request.n * (chat ? 1 : std::ssize(request.prompts));
      choices > most) {
    throw ApiError(400,
                   "the request has " + std::to_string(choices) +
                       " choices, but the batch and the queue hold " + std::to_string(most),
                   request.n > 1 ? "n" : "prompt", "invalid_value");
  }
  std::vector<Tokens> prompts = PromptsOf(*this, request);
  Job job{.sampling = request.sampling, .logprobs = request.logprobs};
  if (!request.ignore_eos) {
    job.stop_tokens = chat ? tokenizer.ChatStopTokens().value()
                           : Tokens(info.stop_tokens.begin(), info.stop_tokens.end());
  }
  std::vector<Job> jobs;
  for (Tokens& prompt : prompts) {
    job.max_tokens = MaxTokensOf(request, std::ssize(prompt), context);
    job.prompt = std::move(prompt);
    job.sampling.seed = request.seed ? *request.seed : RandomWord();
    for (int64_t i = 0; i < request.n; ++i, job.sampling.seed += kSeedStride) {
      job.counts_prompt = i == 0;
      jobs.push_back(job);
    }
  }
  return jobs;
}

uint64_t RandomWord() {
  uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) throw std::runtime_error("the system has no entropy");
  return word;
}

}  // namespace moe::serve
