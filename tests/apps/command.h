#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace moe::test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

struct Setting {
  std::string input;
  Words environment;              // NAME=VALUE. It stands before our own, and hides those.
  int output = -1;                // A descriptor to use as standard output.
  rlim_t memory = RLIM_INFINITY;  // Of address space.
  rlim_t file_size = RLIM_INFINITY;
  bool control_c = false;     // Sent as soon as there is any output.
  int input_descriptor = -1;  // To use in place of `input`.
  Words launcher;             // The path and arguments of a program that starts the engine.
};

struct Outcome {
  int status;  // Or minus the signal that ended it.
  std::string out;
  std::string err;
};

// A program that has been started. One that is not waited for is ended.
class Process {
 public:
  Process(Words words, Words environment, const std::filesystem::path& folder,
          const Setting& setting);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  void Signal(int signal) const;
  void LimitFileSize(rlim_t bytes) const;
  // Both throw after two minutes.
  void AwaitOutput();
  Outcome Wait();

 private:
  bool Ended();

  TempDir streams_;
  pid_t id_ = -1;
  std::optional<int> status_;
};

// Exit status `status`, and on standard error one line that contains `text`.
void ExpectFailure(const Outcome& outcome, const std::string& text, int status = 1);

// Runs the engine binary, which lies beside the test's own, in a fresh folder. It finds an empty
// hub cache, and no program but those in that folder's bin/.
class CommandTest : public testing::Test {
 protected:
  std::unique_ptr<Process> Start(const Words& arguments, const Setting& setting = {}) const;
  Outcome Engine(const Words& arguments, const Setting& setting = {}) const;
  // The output of a command that must succeed.
  std::string Output(const Words& arguments, const Setting& setting = {}) const;
  Json JsonOutput(const Words& arguments, const Setting& setting = {}) const;

  // Copies the model to `name` in the folder, with a JSON merge patch applied to one file.
  std::string Patched(const std::string& name, const std::string& file, const Json& patch) const;
  // A copy that never ends its answer, and has room for a very long one.
  std::string Endless() const;

  const std::string model_ = Fixture("models/granitemoe");
  TempDir folder_;
};

}  // namespace moe::test
