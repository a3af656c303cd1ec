#include "serve/request.h"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>

#include "serve/api_error.h"

namespace moe::serve {
namespace {

using Body = nlohmann::json;

constexpr int kMaxDepth = 32;
constexpr int kMaxContainers = 1 << 16;  // An empty one takes 30 times its bytes once parsed.
constexpr int64_t kMaxChoices = 128;
constexpr int64_t kMaxLogprobs = 20;
constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
constexpr size_t kMaxQuotedBytes = 200;
constexpr int64_t kMaxInt32 = std::numeric_limits<int32_t>::max();
// Logits divided by less could overflow, and the choice would be the greedy one anyway.
constexpr double kColdest = 1e-6;

[[noreturn]] void Reject(const std::string& field, const std::string& why,
                         const char* code = "invalid_value") {
  const std::string name = field.substr(0, kMaxQuotedBytes);
  throw ApiError(400, "'" + name + "' " + why, name, code);
}

// A value, and its path for errors.
struct Field {
  const Body& value;
  std::string name;

  [[noreturn]] void Expected(const std::string& what) const { Reject(name, "must be " + what); }

  bool Flag() const {
    if (!value.is_boolean()) Expected("true or false");
    return value.get<bool>();
  }
  const std::string& String() const {
    if (!value.is_string()) Expected("a string");
    return value.get_ref<const std::string&>();
  }
  int64_t Whole(int64_t least, int64_t most) const {
    if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > most) {
      Expected("a whole number from " + std::to_string(least) + " to " + std::to_string(most));
    }
    return value.get<int64_t>();
  }
  double UpTo(int most) const {
    if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > most) {
      Expected("a number from 0 to " + std::to_string(most));
    }
    return value.get<double>();
  }
  Field At(size_t index) const { return {value[index], name + "[" + std::to_string(index) + "]"}; }
};

// An object's fields, of which null ones count as absent. Each must be asked for.
class Fields {
 public:
  explicit Fields(const Field& object)
      : object_(object.value), prefix_(object.name.empty() ? "" : object.name + ".") {
    if (!object_.is_object()) object.Expected("an object");
  }

  std::optional<Field> Find(const char* key) {
    known_.emplace_back(key);
    const auto found = object_.find(key);
    if (found == object_.end() || found->is_null()) return std::nullopt;
    return Field{*found, prefix_ + key};
  }
  Field Require(const char* key) {
    const std::optional<Field> field = Find(key);
    if (!field) Reject(prefix_ + key, "is required", "missing_required_parameter");
    return *field;
  }
  // For a feature that we lack: `harmless` are the values that do not ask for it.
  void Lack(const char* key, std::initializer_list<Body> harmless = {}) {
    const std::optional<Field> field = Find(key);
    if (!field || std::ranges::count(harmless, field->value) > 0) return;
    const std::string other = harmless.size() == 0 ? "" : ", or give " + harmless.begin()->dump();
    Reject(field->name, "is not supported; leave it out" + other, "unsupported_parameter");
  }
  void RejectOthers() const {
    for (auto field = object_.begin(); field != object_.end(); ++field) {
      if (field->is_null() || std::ranges::count(known_, field.key()) > 0) continue;
      Reject(prefix_ + field.key(), "is not a field that this server knows", "unknown_parameter");
    }
  }

 private:
  const Body& object_;
  std::string prefix_;
  std::vector<std::string_view> known_;
};

[[noreturn]] void RejectBody(const std::string& why) {
  throw ApiError(400, "the body " + why, "", "invalid_json");
}

void CheckNesting(std::string_view text) {
  int64_t depth = 0;
  int containers = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\0') RejectBody("has a NUL byte");  // The parser would take it for the end.
    if (c == '"') quoted = !quoted;
    if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxDepth)
        RejectBody("is nested more than " + std::to_string(kMaxDepth) + " deep");
      if (++containers > kMaxContainers) RejectBody("has too many arrays and objects");
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

Body ParseBody(std::string_view text) {
  CheckNesting(text);
  Body body;
  try {
    body = Body::parse(text);
  } catch (const Body::exception& error) {
    const std::string_view cause = error.what();  // It begins with "[the exception's name] ".
    RejectBody("is not JSON: " + std::string(cause.substr(cause.find(' ') + 1, kMaxQuotedBytes)));
  }
  if (!body.is_object()) RejectBody("must be a JSON object");
  return body;
}

std::variant<std::string, Tokens> ReadPrompt(const Field& prompt) {
  if (prompt.value.is_string()) return prompt.String();
  if (!prompt.value.is_array() || prompt.value.empty()) {
    prompt.Expected("a string, a list of token ids, or a list of either");
  }
  Tokens ids(prompt.value.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = static_cast<int32_t>(prompt.At(i).Whole(0, kMaxInt32));
  }
  return ids;
}

void ReadCompletionFields(Fields& fields, Request& request) {
  const Field prompt = fields.Require("prompt");
  if (prompt.value.is_array() && !prompt.value.empty() && !prompt.value[0].is_number()) {
    for (size_t i = 0; i < prompt.value.size(); ++i) {
      request.prompts.push_back(ReadPrompt(prompt.At(i)));
    }
  } else {
    request.prompts.push_back(ReadPrompt(prompt));
  }
  if (const auto count = fields.Find("logprobs")) request.logprobs = count->Whole(0, kMaxLogprobs);
  fields.Lack("echo", {false});
  fields.Lack("suffix", {""});
  fields.Lack("best_of", {request.n});
}

std::string ReadContent(const Field& content) {
  if (content.value.is_string()) return content.String();
  if (!content.value.is_array()) content.Expected("a string or a list of text parts");
  std::string text;
  for (size_t i = 0; i < content.value.size(); ++i) {
    Fields part(content.At(i));
    if (const Field type = part.Require("type"); type.String() != "text") {
      type.Expected("\"text\", since the model reads nothing else");
    }
    if (i > 0) text += '\n';
    text += part.Require("text").String();
    part.RejectOthers();
  }
  return text;
}

Message ReadMessage(const Field& field) {
  Fields fields(field);
  const Field role = fields.Require("role");
  Message message{role.String() == "developer" ? "system" : role.String(), ""};
  if (message.role != "system" && message.role != "user" && message.role != "assistant") {
    role.Expected("system, developer, user or assistant");
  }
  for (const char* key : {"name", "function_call", "audio", "refusal"}) fields.Lack(key);
  fields.Lack("tool_calls", {Body::array()});
  // Clients send a reply back as they got it. Earlier reasoning is no part of a prompt.
  for (const char* key : {"annotations", "reasoning_content"}) fields.Find(key);
  if (message.role != "assistant" || fields.Find("content")) {
    message.content = ReadContent(fields.Require("content"));
  }
  fields.RejectOthers();
  return message;
}

void ReadChatFields(Fields& fields, Request& request) {
  const Field messages = fields.Require("messages");
  if (!messages.value.is_array() || messages.value.empty()) messages.Expected("a list of messages");
  for (size_t i = 0; i < messages.value.size(); ++i) {
    request.messages.push_back(ReadMessage(messages.At(i)));
  }
  if (const auto wanted = fields.Find("logprobs"); wanted && wanted->Flag()) request.logprobs = 0;
  if (const auto field = fields.Find("top_logprobs")) {
    const auto count = static_cast<int32_t>(field->Whole(0, kMaxLogprobs));
    if (request.logprobs < 0 && count > 0) Reject(field->name, "needs 'logprobs' to be true");
    if (request.logprobs == 0) request.logprobs = count;
  }
  for (const char* key : {"tools", "functions"}) fields.Lack(key, {Body::array()});
  for (const char* key : {"tool_choice", "function_call"}) fields.Lack(key, {"none", "auto"});
  fields.Lack("response_format", {Body::object({{"type", "text"}})});
  fields.Lack("modalities", {Body::array({"text"})});
  for (const char* key : {"audio", "verbosity", "web_search_options"}) fields.Lack(key);
  if (const auto field = fields.Find("reasoning_effort")) {
    const std::string& effort = request.reasoning_effort.emplace(field->String());
    if (effort != "low" && effort != "medium" && effort != "high") {
      field->Expected("low, medium or high");
    }
  }
}

void ReadSampling(Fields& fields, Request& request) {
  Sampling& sampling = request.sampling;
  if (const auto field = fields.Find("temperature")) {
    sampling.temperature = field->UpTo(2) < kColdest ? 0 : field->UpTo(2);
  }
  if (const auto field = fields.Find("top_p")) {
    sampling.top_p = std::max<float>(field->UpTo(1), std::numeric_limits<float>::min());
  }
  if (const auto field = fields.Find("top_k")) {
    sampling.top_k = std::max<int64_t>(field->Whole(-1, kMaxInt32), 0);
  }
  if (const auto field = fields.Find("seed")) {
    if (!field->value.is_number_integer()) field->Expected("a whole number of 64 bits");
    request.seed = field->value.get<uint64_t>();
  }
  if (const auto field = fields.Find("n")) request.n = field->Whole(1, kMaxChoices);
  for (const char* key : {"presence_penalty", "frequency_penalty", "min_p"}) fields.Lack(key, {0});
  fields.Lack("repetition_penalty", {1});
  fields.Lack("logit_bias", {Body::object()});
}

void ReadEnding(Fields& fields, Request& request) {
  for (const char* key : {"max_tokens", "max_completion_tokens"}) {
    const auto field = fields.Find(key);
    if (!field) continue;
    const int64_t count = field->Whole(1, kMaxInt32);
    if (request.max_tokens.value_or(count) != count) Reject(key, "contradicts 'max_tokens'");
    request.max_tokens = count;
  }
  if (const auto field = fields.Find("ignore_eos")) request.ignore_eos = field->Flag();
  const auto stop = fields.Find("stop");
  if (!stop) return;
  if (stop->value.size() > kMaxStops) {
    stop->Expected("a string or a list of at most " + std::to_string(kMaxStops));
  }
  const auto add = [&](const Field& one) {
    if (one.String().empty() || one.String().size() > kMaxStopBytes) {
      one.Expected("a string of 1 to " + std::to_string(kMaxStopBytes) + " bytes");
    }
    request.stop.push_back(one.String());
  };
  if (!stop->value.is_array()) return add(*stop);
  for (size_t i = 0; i < stop->value.size(); ++i) add(stop->At(i));
}

void ReadStreaming(Fields& fields, Request& request) {
  if (const auto field = fields.Find("stream")) request.stream = field->Flag();
  const auto field = fields.Find("stream_options");
  if (!field) return;
  if (!request.stream) Reject(field->name, "needs 'stream' to be true");
  Fields options(*field);
  if (const auto usage = options.Find("include_usage")) request.include_usage = usage->Flag();
  options.Find("include_obfuscation");
  options.RejectOthers();
}

}  // namespace

Request ParseRequest(Endpoint endpoint, std::string_view body) {
  const Body json = ParseBody(body);
  Fields fields({json, ""});
  Request request{.endpoint = endpoint};
  if (const auto model = fields.Find("model")) request.model = model->String();
  ReadSampling(fields, request);
  ReadEnding(fields, request);
  ReadStreaming(fields, request);
  (endpoint == Endpoint::kChat ? ReadChatFields : ReadCompletionFields)(fields, request);
  // These cannot change the answer.
  for (const char* key :
       {"user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
        "prompt_cache_retention", "parallel_tool_calls", "prediction"}) {
    fields.Find(key);
  }
  fields.RejectOthers();
  return request;
}

}  // namespace moe::serve
