#include <atomic>
#include <future>
#include <iostream>
#include <optional>
#include <random>

#include "tests/apps/serve/client.h"

namespace moe::test {
namespace {

constexpr int kClients = 64;
constexpr int kQuestions = 48;
constexpr int kBodyLimit = 4096;

class Load : public ServeTest {
 protected:
  struct Question {
    const char* path;
    std::string bodies[2];  // Without and with streaming.
    std::string answer;
  };

  // Some share their first pages. Each answer is given while the server has nothing else to do.
  void AskAlone() {
    for (int i = 0; i < kQuestions; ++i) {
      const std::string text = std::string(i % 3 * 12, 'x') + "no. " + std::to_string(i * 37);
      const bool chat = i % 4 == 0;
      Json request = {{"temperature", 0}, {"max_tokens", 2 + i % 13}};
      request[chat ? "messages" : "prompt"] =
          chat ? Json{{{"role", "user"}, {"content", text}}} : Json(text);
      Question question{chat ? kChat : kCompletions, {request.dump()}};
      request["stream"] = true;
      question.bodies[1] = request.dump();
      question.answer = TextOf(Client(port_).Post(question.path, question.bodies[0]).body);
      questions_.push_back(question);
    }
  }

  // The strings of all "text" and "content" fields, still escaped. Parsing every event would take
  // this unoptimised program several times as long as the server takes to make it.
  static std::string TextOf(std::string_view body) {
    std::string text;
    for (const std::string_view key : {R"("text":")", R"("content":")"}) {
      for (size_t at = body.find(key); at != std::string_view::npos; at = body.find(key, at)) {
        for (at += key.size(); body[at] != '"'; text += body[at++]) {
          if (body[at] == '\\') text += body[at++];
        }
      }
    }
    return text;
  }

  // Six requests in ten are valid and wait for their answer.
  void Behave(std::mt19937& random, std::optional<Client>& client) {
    if (!client) client.emplace(port_);
    const bool stream = random() % 2 == 0;
    const Question& question = questions_[random() % kQuestions];
    const std::string& body = question.bodies[stream ? 1 : 0];
    switch (random() % 10) {
      case 0:
        ASSERT_EQ(client->Post(question.path, body.substr(0, random() % body.size())).status, 400);
        return;
      case 1:
        ASSERT_EQ(client->Post(question.path, body + std::string(kBodyLimit, ' ')).status, 413);
        return client.reset();
      case 2:
        client->Send("POST /v1/completions HTTP/1.1\r\nContent-Length: 99\r\n\r\n{");
        return client.reset();
      case 3:
        client->SendPost(kCompletions,
                         Json{{"prompt", "a"}, {"max_tokens", 200}, {"stream", stream}}.dump());
        if (stream) client->ReadUntil("data: ");
        return client.reset();
      default:
        const Reply reply = client->Post(question.path, body);
        ASSERT_EQ(reply.status, 200) << reply.body;
        ASSERT_EQ(TextOf(reply.body), question.answer) << body;
        ASSERT_EQ(reply.body.ends_with("data: [DONE]\n\n"), stream);
    }
  }

  // Gives the server's memory afterwards.
  double Swarm(int requests) {
    std::atomic<int> left = requests;
    std::vector<std::future<void>> clients;
    clients.reserve(kClients);
    for (int i = 0; i < kClients; ++i) {
      clients.push_back(std::async(std::launch::async, [&, seed = requests + i] {
        std::mt19937 random(seed);
        std::optional<Client> client;
        while (left-- > 0 && !HasFailure()) Behave(random, client);
      }));
    }
    for (std::future<void>& client : clients) client.get();
    AwaitMetric("engine_sequences_", 0);
    return Metric("process_resident_memory_bytes");
  }

  std::vector<Question> questions_;
};

TEST_F(Load, NothingIsLostOrChangedAndMemoryStaysFlat) {
  // The cache is too small for a full batch.
  Serve({"--batch", "32", "--cache-tokens", "768", "--queue", "1024", "--max-body-bytes",
         std::to_string(kBodyLimit)});
  AskAlone();
#ifdef MOE_SANITIZED  // It holds freed memory back.
  Swarm(1000);
#else
  const double warm = Swarm(2000);
  const double later = Swarm(10000);
  std::cout << "resident: " << warm / 1e6 << " MB, then " << later / 1e6 << " MB; "
            << Metric("process_cpu_seconds_total") << " s of the server's CPU\n";
  EXPECT_LT(later - warm, 3e6);
#endif
  EXPECT_GT(Metric("engine_cached_tokens_total"), 0);
  EXPECT_GT(Metric("engine_requests_abandoned_total"), 0);
  EXPECT_EQ(Metric("engine_requests_total{status=\"5"), 0);
}

TEST_F(Load, AnswersThatOutgrowTheCacheAreThoseGivenAlone) {
  Serve({"--cache-tokens", "256"});
  Json request = {{"prompt", "a"}, {"temperature", 0}, {"max_tokens", 100}, {"ignore_eos", true}};
  const Json alone = Ask(request)["choices"][0]["text"];
  request["n"] = 8;
  const Json answer = Ask(request);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(answer["choices"][i]["text"], alone);
  EXPECT_GT(Metric("engine_preemptions_total"), 0);
}

}  // namespace
}  // namespace moe::test
