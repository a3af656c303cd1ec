// A host that uses its own glog and Abseil while it generates. Neither side may notice the other.

#include <absl/strings/str_join.h>
#include <glog/logging.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/experimental/tools.h"

namespace {

struct HostSink : google::LogSink {
  void send(google::LogSeverity /*severity*/, const char* /*path*/, const char* /*file*/,
            int /*line*/, const google::LogMessageTime& /*time*/, const char* message,
            size_t length) override {
    lines.emplace_back(message, length);
  }

  std::vector<std::string> lines;
};

void KeepEngineNote(void* notes, moe_severity /*severity*/, const char* message, size_t length) {
  static_cast<std::string*>(notes)->append(message, length);
}

void GenerateAsTransformersDoes(const std::filesystem::path& folder) {
  const auto expected = moe::experimental::ReadSafetensors(folder / "expected.safetensors").value();
  const auto prompt = expected.Find("input_ids")->values<int32_t>().first(8);
  const auto greedy = expected.Find("greedy")->values<int32_t>().first(16);

  const auto checkpoint = moe::Checkpoint::Open(folder).value();
  const auto model = moe::Model::Load(checkpoint, {.dtype = moe::Precision::kF32}).value();
  auto context = moe::Context::Create(model).value();
  moe::Tokens tokens = {context.Next({.tokens = prompt}).value()};
  while (tokens.size() < greedy.size()) {
    tokens.push_back(context.Next({.tokens = std::span(tokens).last(1)}).value());
  }
  CHECK_EQ(absl::StrJoin(tokens, " "), absl::StrJoin(greedy, " "));
}

}  // namespace

int main(int argc, char** argv) try {
  CHECK_EQ(argc, 2);
  google::InitGoogleLogging(argv[0]);
  FLAGS_logtostderr = true;
  // A glog that both shared would now drop the library's notes.
  FLAGS_minloglevel = google::GLOG_WARNING;
  HostSink sink;
  google::AddLogSink(&sink);
  std::string notes;
  moe_set_log_callback(KeepEngineNote, &notes);
  // The library notes that it has found no GPU.
  setenv("CUDA_VISIBLE_DEVICES", "", 1);

  LOG(WARNING) << "before";
  GenerateAsTransformersDoes(argv[1]);
  CHECK_EQ(moe::Checkpoint::Open("missing.moe").error().code(), MOE_NOT_FOUND);
  LOG(INFO) << "too low";
  LOG(WARNING) << "after";

  moe_set_log_callback(nullptr, nullptr);
  google::RemoveLogSink(&sink);
  CHECK_EQ(absl::StrJoin(sink.lines, ", "), "before, after");
  CHECK(notes.find("CPU") != std::string::npos) << notes;
  return 0;
} catch (const std::exception& error) {
  LOG(ERROR) << error.what();
  return 1;
}
