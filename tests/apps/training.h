#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tests/apps/launcher.h"

namespace moe::test {

// Runs `engine train` in f32 on the CPU, with its log in the file `log`.
class TrainingTest : public LaunchTest {
 protected:
  // To `model_`, with the output `out.moe`.
  Words Command(const std::string& data, int steps, const Words& options = {}) const;
  // The log of a run that must succeed. It starts afresh, unless `options` has --resume.
  std::vector<Json> Train(const std::string& data, int steps, const Words& options = {},
                          const Launch& launch = {Launcher::kThreads, 1}) const;
  std::vector<Json> Log() const;
  // Waits for a run in progress.
  void AwaitSteps(size_t steps) const;
  int64_t SavedSteps() const;

  // Each writes a file in the folder, and returns its name.
  std::string Write(const std::string& name, std::string_view bytes) const;
  std::string WriteIds(const std::string& name, const Tokens& ids, int64_t rows) const;
  // Lines that all differ.
  std::string WriteProse(const std::string& name, int lines) const;

  std::vector<float> LogitsOf(const std::string& model, const Tokens& ids) const;
};

std::vector<double> ColumnOf(const std::vector<Json>& log, const char* key = "loss");

}  // namespace moe::test
