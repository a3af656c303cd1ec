#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tests/apps/launcher.h"

namespace moe::test {

struct Reply {
  Json json() const { return Json::parse(body); }
  // The data of each server-sent event.
  Words events() const;

  int status = 0;
  std::string head;
  std::string body;
};

// A connection to a port of this machine. It sends any bytes, so it can be a bad client too.
// Every call throws if the connection fails or is silent for a minute.
class Client {
 public:
  explicit Client(int port);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  void Send(std::string_view bytes) const;
  // Each of `headers` ends in CR LF.
  void SendPost(const std::string& path, const std::string& body,
                const std::string& headers = "") const;
  // All up to `end`, which is dropped.
  std::string ReadUntil(std::string_view end);
  Reply Read();

  Reply Get(const std::string& path, const std::string& headers = "");
  Reply Post(const std::string& path, const std::string& body, const std::string& headers = "");

 private:
  void Fill();
  std::string ReadBytes(size_t count);

  int socket_;
  std::string unread_;
};

inline constexpr const char* kCompletions = "/v1/completions";
inline constexpr const char* kChat = "/v1/chat/completions";

// Runs `engine serve` in f32 on a free port.
class ServeTest : public LaunchTest {
 protected:
  void Serve(const Words& options = {}, const Launch& launch = {Launcher::kThreads, 1},
             Setting setting = {});

  // The answer of a request that must succeed.
  Json Ask(const Json& request, const std::string& path = kCompletions) const;
  // The sum of the samples whose name and labels begin so.
  double Metric(const std::string& start) const;
  void AwaitMetric(const std::string& start, double value) const;

  std::string served_ = model_;
  std::vector<std::unique_ptr<Process>> processes_;  // Rank 0's first.
  int port_ = 0;
};

}  // namespace moe::test
