#include "serve/bodies.h"

#include <ctime>
#include <nlohmann/json.hpp>

namespace moe::serve {
namespace {

using Json = nlohmann::json;

// A message may quote a client's bytes, which need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json StringOrNull(std::string_view text) { return text.empty() ? Json() : Json(text); }

Json ChatToken(const SpelledToken& token) {
  const std::vector<uint8_t> bytes(token.text.begin(), token.text.end());
  return {{"token", token.text},
          {"logprob", token.logprob},
          {"bytes", token.whole ? Json(bytes) : Json()}};
}

Json ChatLogprobs(const Piece& piece) {
  Json content = Json::array();
  for (const TokenLogprobs& token : piece.logprobs) {
    Json& likeliest = content.emplace_back(ChatToken(token.chosen))["top_logprobs"] = Json::array();
    for (const SpelledToken& other : token.likeliest) likeliest.push_back(ChatToken(other));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json CompletionLogprobs(const Piece& piece) {
  Json columns;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    columns[key] = Json::array();
  }
  for (const TokenLogprobs& token : piece.logprobs) {
    columns["tokens"].push_back(token.chosen.text);
    columns["token_logprobs"].push_back(token.chosen.logprob);
    columns["text_offset"].push_back(token.offset);
    // In this shape the chosen token is always among them.
    Json& likeliest = columns["top_logprobs"].emplace_back();
    likeliest[token.chosen.text] = token.chosen.logprob;
    for (const SpelledToken& other : token.likeliest) likeliest.emplace(other.text, other.logprob);
  }
  return columns;
}

Json ChoiceOf(int64_t index, const Piece& piece, bool chat, bool logprobs, bool stream) {
  Json choice;
  choice["index"] = index;
  choice["finish_reason"] = StringOrNull(piece.finish_reason);
  choice["logprobs"] = !logprobs ? Json() : chat ? ChatLogprobs(piece) : CompletionLogprobs(piece);
  if (!chat) {
    choice["text"] = piece.text;
  } else if (!stream) {
    choice["message"] = {{"role", "assistant"}, {"content", piece.text}, {"refusal", nullptr}};
  } else if (piece.empty()) {
    choice["delta"] = {{"role", "assistant"}, {"content", ""}};
  } else {
    choice["delta"] = Json::object();
    if (!piece.text.empty()) choice["delta"]["content"] = piece.text;
  }
  if (!piece.reasoning.empty())
    choice[stream ? "delta" : "message"]["reasoning_content"] = piece.reasoning;
  return choice;
}

std::string UsageBody(const Usage& usage) {
  return Dump({{"prompt_tokens", usage.prompt_tokens},
               {"completion_tokens", usage.completion_tokens},
               {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
               {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}});
}

}  // namespace

AnswerBodies::AnswerBodies(const Request& request, std::string model)
    : chat_(request.endpoint == Endpoint::kChat),
      logprobs_(request.logprobs >= 0),
      stream_(request.stream),
      include_usage_(request.include_usage) {
  const char* chat_object = stream_ ? "chat.completion.chunk" : "chat.completion";
  head_ = Dump({{"id", (chat_ ? "chatcmpl-" : "cmpl-") + std::to_string(RandomWord())},
                {"object", chat_ ? chat_object : "text_completion"},
                {"created", std::time(nullptr)},
                {"model", std::move(model)}});
  head_.pop_back();
}

std::string AnswerBodies::Whole(std::span<const Piece> choices, const Usage& usage) const {
  std::string body = head_ + R"(,"choices":[)";
  for (int64_t i = 0; i < std::ssize(choices); ++i) {
    if (i > 0) body += ',';
    body += Dump(ChoiceOf(i, choices[i], chat_, logprobs_, stream_));
  }
  return std::move(body) + R"(],"usage":)" + UsageBody(usage) + "}";
}

std::string AnswerBodies::Chunk(int64_t index, const Piece& piece) const {
  return head_ + R"(,"choices":[)" + Dump(ChoiceOf(index, piece, chat_, logprobs_, stream_)) +
         (include_usage_ ? R"(],"usage":null})" : "]}");
}

std::string AnswerBodies::UsageChunk(const Usage& usage) const { return Whole({}, usage); }

std::string ErrorBody(const ApiError& error) {
  const char* type = error.status() == 429   ? "rate_limit_error"
                     : error.status() >= 500 ? "server_error"
                                             : "invalid_request_error";
  return Dump({{"error",
                {{"message", error.what()},
                 {"type", type},
                 {"param", StringOrNull(error.param())},
                 {"code", StringOrNull(error.code())}}}});
}

std::string ModelBody(const ServedModel& model, int64_t created) {
  return Dump({{"id", model.name},
               {"object", "model"},
               {"created", created},
               {"owned_by", "engine"},
               {"max_model_len", model.context}});
}

std::string ModelListBody(const ServedModel& model, int64_t created) {
  return R"({"object":"list","data":[)" + ModelBody(model, created) + "]}";
}

}  // namespace moe::serve
