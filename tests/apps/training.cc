#include "tests/apps/training.h"

#include <chrono>
#include <sstream>
#include <thread>

#include "engine/experimental/tools.h"

namespace moe::test {

Words TrainingTest::Command(const std::string& data, int steps, const Words& options) const {
  return Words{"train", model_,    "--data",    data,          "--steps",    std::to_string(steps),
               "-o",    "out.moe", "--log=log", "--dtype=f32", "--threads=1"} +
         options;
}

std::vector<Json> TrainingTest::Train(const std::string& data, int steps, const Words& options,
                                      const Launch& launch) const {
  if (std::ranges::count(options, "--resume") == 0) std::filesystem::remove(folder_ / "out.moe");
  EXPECT_EQ(LaunchedOutput(launch, Command(data, steps, options)), "");
  return Log();
}

std::vector<Json> TrainingTest::Log() const {
  std::vector<Json> entries;
  if (!std::filesystem::exists(folder_ / "log")) return entries;
  std::istringstream lines(ReadFile(folder_ / "log"));
  for (std::string line; std::getline(lines, line) && !lines.eof();)
    entries.push_back(Json::parse(line));
  return entries;
}

void TrainingTest::AwaitSteps(size_t steps) const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (Log().size() < steps) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("it takes no steps");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

int64_t TrainingTest::SavedSteps() const {
  return JsonOutput({"inspect", "out.moe", "--verify", "--json", "--device=cpu"})["metadata"].at(
      "training.steps");
}

std::string TrainingTest::Write(const std::string& name, std::string_view bytes) const {
  WriteFile(folder_ / name, bytes);
  return name;
}

std::string TrainingTest::WriteIds(const std::string& name, const Tokens& ids, int64_t rows) const {
  const TensorView view(ids.data(), kInt32, {rows, std::ssize(ids) / rows});
  experimental::WriteSafetensors(folder_ / name, {{"input_ids", view}}).value();
  return name;
}

std::string TrainingTest::WriteProse(const std::string& name, int lines) const {
  std::ostringstream text;
  for (int line = 0; line < lines; ++line)
    text << "Expert " << line << " took " << line * 37 % 101 << " tokens.\n";
  return Write(name, text.view());
}

std::vector<float> TrainingTest::LogitsOf(const std::string& model, const Tokens& ids) const {
  const Checkpoint checkpoint = Checkpoint::Open(folder_ / model).value();
  const Model loaded =
      Model::Load(checkpoint, {.device = "cpu", .dtype = Precision::kF32, .threads = 1}).value();
  const Tensors results =
      loaded.Run({{"input_ids", {ids.data(), kInt32, {1, std::ssize(ids)}}}}).value();
  const auto logits = results.Find("logits")->values<float>();
  return {logits.begin(), logits.end()};
}

std::vector<double> ColumnOf(const std::vector<Json>& log, const char* key) {
  std::vector<double> values;
  values.reserve(log.size());
  for (const Json& entry : log) values.push_back(entry.at(key));
  return values;
}

}  // namespace moe::test
