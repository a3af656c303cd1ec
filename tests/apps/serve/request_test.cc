#include "serve/request.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "serve/api_error.h"
#include "serve/served_model.h"
#include "tests/support/files.h"

namespace moe::serve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// "param: message"
std::string RefusalOf(Endpoint endpoint, const std::string& body) {
  try {
    ParseRequest(endpoint, body);
  } catch (const ApiError& error) {
    EXPECT_EQ(error.status(), 400);
    return error.param() + ": " + error.what();
  }
  return "accepted";
}

constexpr const char* kFullChat = R"({"model": "m", "max_completion_tokens": 9, "n": 2,
  "messages": [{"role": "developer", "content": "a"}, {"role": "assistant", "content": "\"[",
    "refusal": null, "tool_calls": []},
    {"role": "user", "content": [{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]}],
  "temperature": 0.5, "top_p": 0.25, "top_k": 3, "seed": -1, "stop": ["x", "yz"], "logprobs": true,
  "top_logprobs": 4, "stream": true, "stream_options": {"include_usage": true}, "user": "u",
  "presence_penalty": 0.0, "logit_bias": {}, "tools": [], "tool_choice": "none", "new": null,
  "response_format": {"type": "text"}})";

TEST(ParseRequest, ReadsAChat) {
  const Request request = ParseRequest(Endpoint::kChat, kFullChat);
  ASSERT_EQ(request.messages.size(), 3);
  EXPECT_EQ(request.messages[0].role, "system");
  EXPECT_EQ(request.messages[2].content, "b\nc");
  EXPECT_EQ(request.model, "m");
  EXPECT_EQ(request.max_tokens, 9);
  EXPECT_EQ(request.n, 2);
  EXPECT_EQ(request.sampling.temperature, 0.5);
  EXPECT_EQ(request.sampling.top_p, 0.25);
  EXPECT_EQ(request.sampling.top_k, 3);
  EXPECT_EQ(request.seed, UINT64_MAX);
  EXPECT_THAT(request.stop, ElementsAre("x", "yz"));
  EXPECT_EQ(request.logprobs, 4);
  EXPECT_TRUE(request.stream && request.include_usage);
}

TEST(ParseRequest, ReadsEachShapeOfPrompt) {
  const auto prompts = [](const std::string& prompt) {
    return ParseRequest(Endpoint::kCompletions, R"({"prompt":)" + prompt + "}").prompts;
  };
  using Prompts = decltype(Request::prompts);
  EXPECT_TRUE(prompts(R"("a")") == (Prompts{"a"}));
  EXPECT_TRUE(prompts(R"(["a", "b"])") == (Prompts{"a", "b"}));
  EXPECT_TRUE(prompts("[1, 2]") == (Prompts{Tokens{1, 2}}));
  EXPECT_TRUE(prompts("[[1, 2], [3]]") == (Prompts{Tokens{1, 2}, Tokens{3}}));
}

TEST(ParseRequest, NamesTheFieldAtFault) {
  const std::pair<std::string, std::string> cases[] = {{"temperature", "2.5"},
                                                       {"temperature", R"("1")"},
                                                       {"top_p", "-0.1"},
                                                       {"n", "0"},
                                                       {"max_tokens", "1.5"},
                                                       {"max_tokens", "18446744073709551615"},
                                                       {"seed", "1e30"},
                                                       {"stop", R"("")"},
                                                       {"stop", "{}"},
                                                       {"logprobs", "21"},
                                                       {"stream", "1"},
                                                       {"stream_options", "{}"},
                                                       {"echo", "true"},
                                                       {"best_of", "2"},
                                                       {"suffix", R"("x")"},
                                                       {"logit_bias", R"({"1": 2})"},
                                                       {"frequency_penalty", "1"},
                                                       {"guided_json", "{}"}};
  for (const auto& [field, value] : cases) {
    std::string body = R"({"prompt": "a", ")";
    body.append(field).append("\":").append(value).append("}");
    EXPECT_THAT(RefusalOf(Endpoint::kCompletions, body), testing::StartsWith(field + ": '"));
  }
  EXPECT_THAT(RefusalOf(Endpoint::kCompletions, "{}"), HasSubstr("'prompt' is required"));
  EXPECT_THAT(RefusalOf(Endpoint::kCompletions, R"({"prompt": [[1], [2, -1]]})"),
              HasSubstr("'prompt[1][1]' must be a whole number"));

  const auto chat = [](const std::string& message, const std::string& rest = "") {
    return RefusalOf(Endpoint::kChat, R"({"messages": [)" + message + "]" + rest + "}");
  };
  const std::string user = R"({"role": "user", "content": "a"})";
  EXPECT_THAT(chat(R"({"role": "tool", "content": "a"})"), HasSubstr("'messages[0].role'"));
  EXPECT_THAT(chat(R"({"role": "user", "content": [{"type": "image_url"}]})"),
              HasSubstr("'messages[0].content[0].type'"));
  EXPECT_THAT(chat(user, R"(, "tools": [{}])"), HasSubstr("'tools' is not supported"));
  EXPECT_THAT(chat(R"({"role": "user", "content": null})"), HasSubstr("content' is required"));
  EXPECT_THAT(chat(user, R"(, "reasoning_effort": "most")"),
              HasSubstr("'reasoning_effort' must be low, medium or high"));
  EXPECT_THAT(chat(user, R"(, "top_logprobs": 2)"), HasSubstr("needs 'logprobs'"));
  EXPECT_THAT(chat(user, R"(, "max_tokens": 1, "max_completion_tokens": 2)"),
              HasSubstr("contradicts"));
}

TEST(ServedModel, TakesAnEffortOnlyIfItsFormatDoes) {
  const Request request = ParseRequest(Endpoint::kChat, R"({"reasoning_effort": "low", "messages": [
    {"role": "system", "content": "a"}, {"role": "developer", "content": "b"},
    {"role": "assistant", "content": null}, {"role": "user", "content": "c"}]})");
  const test::TempDir dir;
  std::filesystem::copy(test::Fixture("models/granitemoe"), dir.path());
  const auto prompt = [&] {
    const ServedModel model{
        .tokenizer = Tokenizer::Create(Checkpoint::Open(dir.path()).value()).value(),
        .info = {.vocabulary = 267},
        .context = 512};
    Detokenizer reader = Detokenizer::Create(model.tokenizer).value();
    const std::vector<Job> jobs = model.JobsFor(request, 1);
    std::string text;
    for (const int32_t id : jobs.at(0).prompt) text += reader.Push(id).value();
    return text;
  };
  EXPECT_THAT(prompt, testing::ThrowsMessage<ApiError>(HasSubstr("'reasoning_effort' is not")));
  std::filesystem::copy(test::Fixture("text/templates/harmony.jinja"), dir / "chat_template.jinja");
  EXPECT_THAT(prompt(), testing::AllOf(HasSubstr("Effort: low"), HasSubstr("a\n\nb"),
                                       HasSubstr("final<|message|><|end|>")));
}

TEST(ParseRequest, RefusesBodiesThatAreNotSmallObjects) {
  std::string wide = R"({"metadata": [[])";
  for (int i = 0; i < 70000; ++i) wide += ",[]";
  const std::pair<std::string, std::string> cases[] = {
      {"", "is not JSON"},
      {"[]", "must be a JSON object"},
      {"{\"prompt\": \"\xff\"}", "is not JSON"},
      {R"({"temperature": 1e999})", "is not JSON"},
      {std::string(R"({"prompt": "a"})") + '\0' + "x", "NUL"},
      {std::string(1 << 20, '['), "nested more than 32"},
      {wide + "]}", "too many arrays"}};
  for (const auto& [body, cause] : cases) {
    EXPECT_THAT(RefusalOf(Endpoint::kCompletions, body), HasSubstr(cause));
  }
  const std::string brackets = R"({"prompt": "\")" + std::string(100, '[') + "\"}";
  EXPECT_EQ(RefusalOf(Endpoint::kCompletions, brackets), "accepted");
}

TEST(ParseRequest, ThrowsOnlyApiErrorsForDamagedBodies) {
  constexpr std::string_view kBytes = "0919-.e\"[]{},: \\\xc3";
  std::mt19937 random;
  int accepted = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string body = kFullChat;
    body[random() % body.size()] = kBytes[random() % kBytes.size()];
    accepted += RefusalOf(Endpoint::kChat, body) == "accepted" ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, 500);
}

}  // namespace
}  // namespace moe::serve
