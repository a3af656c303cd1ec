// Memory runs out at one allocation after another, and stays out while the stack unwinds.

#include <cstdlib>
#include <new>

#include "engine/text/chat.h"
#include "tests/engine/text/fixtures.h"

// A sanitizer has an allocator of its own.
#ifndef MOE_SANITIZED

namespace {
constexpr int64_t kPlenty = INT64_MAX;
thread_local int64_t allocations_left = kPlenty;
}  // namespace

void* operator new(size_t bytes) {
  void* block = allocations_left-- > 0 ? std::malloc(std::max<size_t>(bytes, 1)) : nullptr;
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace moe::test {
namespace {

// Gives `load` ever more allocations until it succeeds, and returns how often it failed.
template <typename Load>
int FailuresBeforeSuccess(int64_t stride, Load load) {
  EXPECT_OK(load());
  for (int failures = 0; !testing::Test::HasFailure(); ++failures) {
    allocations_left = failures * stride;
    bool loaded = false;
    try {
      loaded = load().ok();
    } catch (const std::bad_alloc&) {
      loaded = false;  // Not even an error could be made. The C interface has one in reserve.
    }
    allocations_left = kPlenty;
    if (loaded) return failures;
  }
  return 0;
}

TEST(OutOfMemory, UnwindsFromLoadingATokenizer) {
  const std::string file = ReadFile(Fixture("models/granitemoe/tokenizer.json"));
  EXPECT_GT(FailuresBeforeSuccess(1, [&] { return Tokenizer::FromJson(file); }), 100);
}

TEST(OutOfMemory, UnwindsFromRecognisingATemplate) {
  const std::string config = ReadFile(Fixture("models/granitemoe/tokenizer_config.json"));
  EXPECT_GT(FailuresBeforeSuccess(23, [&] { return ChatFormat::Recognise(config, ""); }), 10);
}

}  // namespace
}  // namespace moe::test

#endif
