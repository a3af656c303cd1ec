// Memory runs out while a process does what it does only once: tables, probes, their cache.

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/faults/heap.h"
#include "tests/faults/sweep.h"
#include "tests/faults/tiny_model.h"

namespace moe::test {
namespace {

moe_error* OpenAndStep(const char* path, int32_t& next) {
  const moe_target target = TwoCpuThreads();
  const moe_context_options options = {.struct_size = sizeof options, .chunk_tokens = 2};
  const int32_t ids[] = {3, 1};
  const moe_extension prompt = {sizeof prompt, ids, 2};
  const moe_step_buffers buffers = {sizeof buffers, &next, 1};
  moe_checkpoint* checkpoint = nullptr;
  moe_model* model = nullptr;
  moe_context* context = nullptr;
  moe_error* error = moe_checkpoint_open(path, &checkpoint);
  if (error == nullptr) error = moe_model_load(checkpoint, &target, nullptr, nullptr, &model);
  if (error == nullptr) error = moe_context_create(model, &options, &context);
  if (error == nullptr) error = moe_context_step(context, &prompt, 1, &buffers);
  moe_context_free(context);
  moe_model_free(model);
  moe_checkpoint_free(checkpoint);
  return error;
}

[[noreturn]] void LeaveWith(const std::string& text) {
  std::fputs(text.c_str(), stderr);
  _exit(0);
}

// For want of memory a probe may be deferred, but its kernel must not be closed.
std::string FailOnceThenSucceed(const char* path, int64_t place, int64_t count) {
  static std::array<char, 512> warning{};
  const auto hear = [](void* /*user*/, moe_severity severity, const char* text, size_t length) {
    const std::string_view message(text, length);
    if (severity != MOE_WARNING || message.find("deferred") != message.npos) return;
    message.copy(warning.data(), warning.size() - 1);
  };
  moe_set_log_callback(hear, nullptr);
  int32_t next = MOE_TOKEN_NONE;
  RefuseAllocations(place, count);
  moe_error* error = OpenAndStep(path, next);
  StopRefusingAllocations();
  if (error != nullptr && moe_error_code(error) != MOE_OUT_OF_MEMORY) {
    return moe_error_message(error);
  }
  if (moe_error* again = OpenAndStep(path, next)) return moe_error_message(again);
  return warning[0] != '\0' ? warning.data() : "token " + std::to_string(next);
}

// GoogleTest runs such suites first, so this process has not used the library, and never does here.
TEST(FirstUseDeathTest, RecoversFromOutOfMemory) {
  const TempDir folder;
  const std::string path = folder / "model.moe";
  const auto exits = testing::ExitedWithCode(0);
  ASSERT_EXIT((TinyModel().Save(path).value(), LeaveWith("")), exits, "");
  const std::string cache = folder / "cache";
  const auto use_empty_cache = [&] {
    std::filesystem::remove_all(cache);
    setenv("ENGINE_CACHE", cache.c_str(), 1);
  };
  const auto take_notes = [&] {
    use_empty_cache();
    int32_t next = MOE_TOKEN_NONE;
    RefuseAllocations(0, 0);
    internal::Check(OpenAndStep(path.c_str(), next)).value();
    const int64_t allocations = StopRefusingAllocations();
    WriteFile(folder / "allocations", std::to_string(allocations));
    WriteFile(folder / "token", std::to_string(next));
  };
  ASSERT_EXIT((take_notes(), LeaveWith("")), exits, "");

  const int64_t allocations = std::stoll(ReadFile(folder / "allocations"));
  const std::string expected = "^token " + ReadFile(folder / "token") + "$";
  // Each costs a process, so even the large tests take a share.
  for (const int64_t place : SomePlaces(allocations, RunsLargeTests() ? 1000 : 40)) {
    const int64_t count = place % 2 == 0 ? 1 : kForGood;
    ASSERT_EXIT((use_empty_cache(), LeaveWith(FailOnceThenSucceed(path.c_str(), place, count))),
                exits, expected)
        << "allocation " << place << " of " << allocations;
  }
}

}  // namespace
}  // namespace moe::test
