#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tests/support/files.h"

namespace moe::test {

// One MoE layer of two experts, with a tokenizer of bytes. Each seed gives other weights.
Checkpoint TinyModel(uint64_t seed = 0);
inline constexpr int64_t kTinyVocabulary = 256;

// Two threads, so that there is a pool.
inline moe_target TwoCpuThreads() {
  return {.struct_size = sizeof(moe_target), .device = "cpu", .threads = 2};
}

// Everything under a folder, hidden files too, by relative path. A folder's entry is empty.
using Snapshot = std::map<std::string, std::string>;
Snapshot SnapshotOf(const std::filesystem::path& folder);
// Makes the folder hold just that.
void Restore(const std::filesystem::path& folder, const Snapshot& snapshot);
// The names in which two differ. Comparing them whole would print every byte.
std::vector<std::string> Differences(const Snapshot& a, const Snapshot& b);

// Puts a model at `folder` that an export replaces in part and removes in part, and a file of the
// user's beside it.
void PutEarlierModel(const std::filesystem::path& folder);

}  // namespace moe::test
