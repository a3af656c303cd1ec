// libFuzzer's entry points, for the one target that is linked with them.

#include <algorithm>
#include <cstdlib>

#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace moe::fuzz {

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

// Writes the seeds into the folder that $ENGINE_FUZZ_SEEDS names. libFuzzer finds this by name.
[[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* folder = std::getenv("ENGINE_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int count = 0;
  for (const std::string& seed : Targets().front().seeds()) {
    test::WriteFile(Cat(folder, "/seed-", count++), seed);
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Try(Targets().front(), {reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  const Target& target = Targets().front();
  static Mutator mutator(target.seeds(), target.words, LLVMFuzzerMutate);
  mutator.Seed(seed);
  std::string input(data, data + size);
  target.mutate(mutator, input);
  input.resize(std::min(input.size(), capacity));
  std::ranges::copy(input, data);
  return input.size();
}

}  // extern "C"

}  // namespace moe::fuzz
