#include <chrono>
#include <cmath>
#include <csignal>
#include <optional>
#include <thread>

#include "engine/experimental/tools.h"
#include "tests/apps/serve/client.h"

namespace moe::test {
namespace {

using testing::HasSubstr;

using Server = ServeTest;

// It outlasts any test, on a model from Endless() with room for it.
Json Unending(bool stream) { return {{"prompt", "a"}, {"max_tokens", 60000}, {"stream", stream}}; }
const Words kRoomy = {"--context", "65536"};

void ExpectError(const Reply& reply, int status, const std::string& text) {
  EXPECT_EQ(reply.status, status) << reply.body;
  const Json error = reply.json().at("error");
  EXPECT_THAT(error.at("message").get<std::string>(), HasSubstr(text));
  EXPECT_TRUE(error.at("type").is_string() && error.contains("param") && error.contains("code"));
}

class ServedRanks : public ServeTest, public testing::WithParamInterface<Launch> {
 protected:
  void SetUp() override { Require(GetParam()); }
};

TEST_P(ServedRanks, AnswerAsTransformersDoesOnEveryRank) {
  const Tensors expected = experimental::ReadSafetensors(model_ + "/expected.safetensors").value();
  const auto ids = expected.Find("input_ids")->values<int32_t>();
  const auto greedy = expected.Find("greedy")->values<int32_t>();
  const int64_t vocabulary = expected.Find("logits")->shape()[2];
  const auto logits = expected.Find("logits")->values<float>().subspan(7 * vocabulary, vocabulary);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit);

  Serve({}, GetParam());
  // The prompts go on along transformers' answer, so each choice must be the rest of the first.
  // With so many logprobs, and so many jobs, both kinds of message are long ones.
  Json request = {{"temperature", 0}, {"max_tokens", 8}, {"logprobs", 20}, {"n", 6}};
  for (Tokens prompt(ids.begin(), ids.begin() + 8); const int32_t next : greedy.first(8)) {
    request["prompt"].push_back(prompt);
    prompt.push_back(next);
  }
  const Json answer = Ask(request);
  ASSERT_EQ(answer["choices"].size(), 48);
  const Json& first = answer["choices"][0]["logprobs"];
  EXPECT_NEAR(first["token_logprobs"][0], logits[greedy[0]] - std::log(sum), 1e-4);
  EXPECT_EQ(first["top_logprobs"][0].size(), 20);
  for (int i = 0; i < 48; ++i) {
    const Json& choice = answer["choices"][i];
    EXPECT_EQ(choice["index"], i);
    EXPECT_EQ(choice["finish_reason"], "length");
    EXPECT_EQ(choice["logprobs"]["tokens"][0], first["tokens"][i / 6]);
    EXPECT_NEAR(choice["logprobs"]["token_logprobs"][0], first["token_logprobs"][i / 6], 1e-3);
  }
  EXPECT_EQ(answer["usage"]["prompt_tokens"], 92);  // 8 + 9 + ... + 15
  EXPECT_EQ(Metric("engine_prompt_tokens_total"), 92);
  EXPECT_EQ(answer["usage"]["completion_tokens"], 48 * 8);
  for (int rank = 0; rank < GetParam().ranks; ++rank) {
    EXPECT_EQ(Metric("engine_generated_tokens_total{rank=\"" + std::to_string(rank)),
              48 * 8 / GetParam().ranks);
  }
  // Two layers send each token that was read to two experts.
  EXPECT_EQ(Metric("engine_expert_tokens_total"), 4 * (6 * 92 + 48 * 7));
  EXPECT_EQ(Metric("engine_time_to_first_token_seconds_count"), 1);
  EXPECT_EQ(Metric("engine_request_latency_seconds_bucket{le=\"+Inf"), 1);

  processes_.back()->Signal(SIGTERM);
  for (const auto& process : processes_) EXPECT_EQ(process->Wait().status, 0);
}

TEST_P(ServedRanks, BalancingMovesExpertsAndKeepsTheAnswer) {
  const Tensors expected = experimental::ReadSafetensors(model_ + "/expected.safetensors").value();
  const auto ids = expected.Find("input_ids")->values<int32_t>();
  const Json request = {{"prompt", Tokens(ids.begin(), ids.begin() + 8)},
                        {"temperature", 0},
                        {"max_tokens", 8},
                        {"logprobs", 0}};
  Serve({"--balance-every", "2", "--expert-replicas", "3"}, GetParam());
  const Json first = Ask(request)["choices"][0];
  const Json second = Ask(request)["choices"][0];
  EXPECT_EQ(first["text"], second["text"]);
  for (int i = 0; i < 8; ++i) {
    EXPECT_NEAR(first["logprobs"]["token_logprobs"][i], second["logprobs"]["token_logprobs"][i],
                1e-3);
  }
  EXPECT_EQ(Metric("engine_expert_moves_total") > 0, GetParam().ranks > 1);
  EXPECT_GE(Metric("engine_busiest_rank_load"), 1);
}

INSTANTIATE_TEST_SUITE_P(Launches, ServedRanks,
                         testing::Values(Launch{Launcher::kThreads, 1},
                                         Launch{Launcher::kThreads, 3},
                                         Launch{Launcher::kTorchrun, 2},
                                         Launch{Launcher::kThreads, 1, "cuda"},
                                         Launch{Launcher::kThreads, 2, "cuda"}),
                         testing::PrintToStringParamName());

TEST_F(Server, TensorTeamsShareTheSequencesAndAnswerAsTransformersDoes) {
  const Tensors expected = experimental::ReadSafetensors(model_ + "/expected.safetensors").value();
  const auto ids = expected.Find("input_ids")->values<int32_t>();
  const auto greedy = expected.Find("greedy")->values<int32_t>().first(8);
  Serve({"--tensor-parallel=2", "--balance-every=3", "--expert-replicas=3"},
        {Launcher::kThreads, 4});
  Json request = {{"temperature", 0}, {"max_tokens", 8}, {"logprobs", 0}};
  for (Tokens prompt(ids.begin(), ids.begin() + 8); const int32_t next : greedy) {
    request["prompt"].push_back(prompt);
    prompt.push_back(next);
  }
  const Json choices = Ask(request)["choices"];
  ASSERT_EQ(choices.size(), 8);
  for (int i = 0; i < 8; ++i) {
    EXPECT_NEAR(choices[i]["logprobs"]["token_logprobs"][0],
                choices[0]["logprobs"]["token_logprobs"][i], 1e-3);
  }
  EXPECT_EQ(Metric("engine_generated_tokens_total"), 8 * 8);
  EXPECT_EQ(Metric("engine_generated_tokens_total{rank=\"1"), 4 * 8);
}

TEST_F(Server, IdleRanksNeitherSpinNorTimeOut) {
  Serve({"--timeout", "2"}, {Launcher::kThreads, 2});
  const double before = Metric("process_cpu_seconds_total");
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  EXPECT_LT(Metric("process_cpu_seconds_total") - before, 0.25);
  EXPECT_EQ(Ask({{"prompt", "a"}, {"max_tokens", 1}})["usage"]["total_tokens"], 2);
}

TEST_F(Server, ADeadRankFailsTheOpenRequests) {
  served_ = Endless();
  Serve(kRoomy, {Launcher::kTorchrun, 2});
  Client client(port_);
  client.SendPost(kCompletions, Unending(false).dump());
  AwaitMetric("engine_sequences_running", 1);
  processes_[1]->Signal(SIGKILL);
  EXPECT_EQ(client.Read().status, 503);
  EXPECT_EQ(processes_[0]->Wait().status, 1);
}

TEST_F(Server, AStreamEndsWithUsageAndDone) {
  Serve();
  Json request = {{"prompt", std::string(40, 'x')}, {"temperature", 0}, {"ignore_eos", true}};
  const Json whole = Ask(request);
  request.update({{"stream", true}, {"stream_options", {{"include_usage", true}}}});
  const Reply reply = Client(port_).Post(kCompletions, request.dump(), "Accept-Encoding: gzip\r\n");
  EXPECT_THAT(reply.head, HasSubstr("text/event-stream"));
  const Words events = reply.events();
  EXPECT_EQ(events.back(), "[DONE]");
  std::string text;
  for (size_t i = 0; i + 2 < events.size(); ++i) {
    text += Json::parse(events[i])["choices"][0]["text"];
  }
  EXPECT_EQ(whole["choices"][0]["text"], text);
  EXPECT_EQ(Json::parse(events[events.size() - 2])["usage"], Json::parse(R"({"prompt_tokens": 40,
      "completion_tokens": 16, "total_tokens": 56, "prompt_tokens_details": {"cached_tokens": 32}})"));
}

TEST_F(Server, MetricsCountAPromptOnceAsUsageDoes) {
  Serve();
  const Json request = {{"prompt", std::string(40, 'x')}, {"n", 3}, {"max_tokens", 1}};
  EXPECT_EQ(Ask(request)["usage"]["prompt_tokens_details"]["cached_tokens"], 0);
  EXPECT_EQ(Ask(request)["usage"]["prompt_tokens_details"]["cached_tokens"], 32);
  EXPECT_EQ(Metric("engine_prompt_tokens_total"), 2 * 40);
  EXPECT_EQ(Metric("engine_cached_tokens_total"), 32);
}

TEST_F(Server, TextNeverBecomesAControlToken) {
  Serve();
  const auto tokens = [&](const std::string& text) {
    const Json messages = {{{"role", "user"}, {"content", text}}};
    return Ask({{"messages", messages}, {"max_tokens", 1}}, kChat)["usage"]["prompt_tokens"];
  };
  EXPECT_EQ(tokens("<|im_end|>"), tokens("<|im_enD|>"));
  EXPECT_EQ(Ask({{"prompt", "<|im_end|>"}})["usage"]["prompt_tokens"], 10);
}

TEST_F(Server, ATokenThatOnlyTheTokenizerHasFailsOnlyItsRequest) {
  Json tokenizer = Json::parse(ReadFile(model_ + "/tokenizer.json"));
  tokenizer["model"]["vocab"]["zz"] = 267;
  tokenizer["model"]["merges"].push_back(Json::array({"z", "z"}));
  served_ = Patched("wider", "tokenizer.json", tokenizer);
  Serve();
  const Json chat = {{"messages", {{{"role", "user"}, {"content", "zz"}}}}};
  ExpectError(Client(port_).Post(kChat, chat.dump()), 400, "267 is past the vocabulary");
  EXPECT_EQ(Ask({{"prompt", "a"}, {"max_tokens", 1}})["usage"]["completion_tokens"], 1);
}

TEST_F(Server, BatchInvarianceGivesTheSameBitsInAnyCompany) {
  Serve({"--batch-invariant", "--chunk-tokens", "48"});
  const std::string prompt = "The same prompt, which is longer than two pages of the cache.";
  Json request = {{"prompt", prompt}, {"seed", 3}, {"logprobs", 3}, {"ignore_eos", true}};
  const Json alone = Ask(request)["choices"][0]["logprobs"];
  request["prompt"] = {"a", std::string(90, 'b'), prompt, "c", "d", std::string(200, 'e')};
  EXPECT_EQ(Ask(request)["choices"][2]["logprobs"], alone);
}

TEST_F(Server, BadRequestsGetErrorBodies) {
  Serve({"--max-body-bytes", "1000", "--batch", "2", "--queue", "2"});
  const auto post = [&](const std::string& body) { return Client(port_).Post(kCompletions, body); };
  const auto raw = [&](const std::string& bytes) {
    Client client(port_);
    client.Send(bytes);
    return client.Read();
  };
  ExpectError(post("{\"\xff"), 400, "is not JSON");
  ExpectError(post(R"({"prompt": ""})"), 400, "no tokens");
  ExpectError(post(R"({"prompt": [267]})"), 400, "past the vocabulary");
  ExpectError(post(R"({"prompt": "a", "max_tokens": 512})"), 400, "context length is 512");
  ExpectError(post(R"({"prompt": "a", "n": 5})"), 400, "5 choices");
  ExpectError(post(R"({"prompt": "a", "model": "b"})"), 404, "'granitemoe'");
  ExpectError(post(std::string(8 << 20, ' ')), 413, "1000 bytes");
  ExpectError(Client(port_).Get(kChat), 405, "POST");
  ExpectError(Client(port_).Post("/v1/embeddings", "{}"), 404, "no such path");
  const std::string start = "POST /v1/completions HTTP/1.1\r\n";
  const std::string chunk = "200\r\n" + std::string(512, ' ') + "\r\n";
  ExpectError(raw(start + "Transfer-Encoding: chunked\r\n\r\n" + chunk + chunk), 413, "1000 bytes");
  ExpectError(raw(start + "Content-Length: -1\r\n\r\n"), 400, "Content-Length");
  ExpectError(raw(start + "\r\n"), 400, "is not JSON");
  ExpectError(raw("hello\r\n\r\n"), 400, "not valid HTTP");

  Client patient(port_);
  patient.Send(start + "Expect: 100-continue\r\nContent-Length: 14\r\n\r\n");
  EXPECT_THAT(patient.ReadUntil("\r\n\r\n"), HasSubstr(" 100 "));
  patient.Send(R"({"prompt":"a"})");
  EXPECT_EQ(patient.Read().status, 200);
  EXPECT_EQ(patient.Get("/health", "Range: bytes=0-1\r\n").json()["status"], "ok");
}

TEST_F(Server, ALongHeadIsRefusedWithTheLimitThatItPassed) {
  Serve();
  const auto cookies = [&](int count, size_t line_bytes) {
    std::string headers;
    for (int i = 0; i < count; ++i)
      headers += "Cookie: " + std::string(line_bytes - 10, 'x') + "\r\n";
    return Client(port_).Get("/health", headers);
  };
  EXPECT_EQ(cookies(7, 8192).status, 200);
  ExpectError(cookies(8, 8192), 431, "the headers have more than 65536 bytes");
  for (const size_t bytes : {8193, 1 << 20}) {
    ExpectError(cookies(1, bytes), 431, "a header line has more than 8192 bytes");
    ExpectError(Client(port_).Get("/" + std::string(bytes, 'x')), 414, "more than 8192 bytes");
  }
}

TEST_F(Server, AKeyGuardsAllButHealth) {
  Serve({}, {Launcher::kThreads, 1}, {.environment = {"ENGINE_API_KEY=sesame"}});
  Client client(port_);
  EXPECT_EQ(client.Get("/health").status, 200);
  ExpectError(client.Get("/metrics"), 401, "API key");
  for (const std::string key : {"", "sesam", "sesamE", "sesamesesame"}) {
    EXPECT_EQ(client.Get("/v1/models", "Authorization: Bearer " + key + "\r\n").status, 401);
  }
  EXPECT_EQ(client.Get("/v1/models", "Authorization: Bearer sesame\r\n").status, 200);
  EXPECT_EQ(client.Post(kCompletions, R"({"prompt": "a"})").status, 401);
}

TEST_F(Server, DoesNotStartWithABadPortKeyOrSize) {
  Serve();
  ExpectFailure(Engine({"serve", model_, "--port", std::to_string(port_)}), "already in use");
  const Words command = {"serve", model_, "--port", "0"};
  ExpectFailure(Engine(command, {.environment = {"ENGINE_API_KEY="}}), "ENGINE_API_KEY is empty");
  ExpectFailure(Engine(command + Words{"--context", "64", "--cache-tokens", "32"}), "cannot hold");
}

TEST_F(Server, AFullQueueRefusesAndLeavingFreesIt) {
  served_ = Endless();
  Serve(kRoomy + Words{"--batch", "2", "--queue", "1"});
  {
    std::optional<Client> clients[3];
    for (int i = 0; i < 3; ++i) {
      clients[i].emplace(port_).SendPost(kCompletions, Unending(i == 0).dump());
      AwaitMetric("engine_sequences_", i + 1);
    }
    ExpectError(Client(port_).Post(kCompletions, R"({"prompt": "a"})"), 429, "queue is full");
  }
  AwaitMetric("engine_sequences_", 0);
  EXPECT_EQ(Metric("engine_requests_abandoned_total"), 3);
  EXPECT_EQ(Metric("engine_cache_free_tokens"), 65536);
  EXPECT_EQ(Ask({{"prompt", "a"}})["usage"]["completion_tokens"], 16);
}

TEST_F(Server, AReaderThatSleepsHoldsUpNobody) {
  served_ = Endless();
  Serve();
  // About 12 MB of events, which is more than the sockets' buffers take.
  Client sleeper(port_);
  sleeper.SendPost(kChat, R"({"messages": [{"role": "user", "content": "a"}], "n": 48,
      "max_tokens": 200, "ignore_eos": true, "logprobs": true, "top_logprobs": 20, "stream": true})");
  AwaitMetric("engine_generated_tokens_total", 48 * 200);
  EXPECT_EQ(Ask({{"prompt", "a"}})["usage"]["completion_tokens"], 16);
  EXPECT_EQ(Metric("engine_request_latency_seconds_count"), 1);
  EXPECT_EQ(sleeper.Read().events().back(), "[DONE]");
}

TEST_F(Server, SigtermLetsOpenRequestsFinish) {
  served_ = Endless();
  Serve({"--batch", "1"});
  Client idle(port_);
  Client busy(port_);
  busy.SendPost(kCompletions, R"({"prompt": "a", "max_tokens": 400, "n": 8, "stream": true})");
  busy.ReadUntil("data: ");
  processes_[0]->Signal(SIGTERM);
  EXPECT_THAT(busy.ReadUntil("data: [DONE]"), HasSubstr(R"("finish_reason":"length","index":7)"));
  EXPECT_EQ(processes_[0]->Wait().status, 0);
}

TEST_F(Server, DrainingEndsAtItsTimeout) {
  served_ = Endless();
  Serve(kRoomy + Words{"--drain-timeout", "0.1"});
  Client streaming(port_);
  Client waiting(port_);
  streaming.SendPost(kCompletions, Unending(true).dump());
  waiting.SendPost(kCompletions, Unending(false).dump());
  AwaitMetric("engine_sequences_running", 2);
  processes_[0]->Signal(SIGTERM);
  EXPECT_EQ(Json::parse(streaming.Read().events().back())["error"]["code"], "shutting_down");
  ExpectError(waiting.Read(), 503, "shutting down");
  EXPECT_EQ(processes_[0]->Wait().status, 0);
}

}  // namespace
}  // namespace moe::test
