#include "tests/faults/tiny_model.h"

#include <algorithm>
#include <iterator>

namespace moe::test {

namespace fs = std::filesystem;

Checkpoint TinyModel(uint64_t seed) {
  const TempDir folder;
  WriteFile(folder / "config.json", R"({
    "model_type": "mixtral", "num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8,
    "num_attention_heads": 1, "num_key_value_heads": 1, "num_local_experts": 2,
    "num_experts_per_tok": 1, "vocab_size": 256, "max_position_embeddings": 16})");
  return Checkpoint::FromConfig(folder / "config.json", seed).value();
}

Snapshot SnapshotOf(const fs::path& folder) {
  Snapshot snapshot;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    snapshot[entry.path().lexically_relative(folder)] =
        entry.is_directory() ? "" : ReadFile(entry.path());
  }
  return snapshot;
}

void Restore(const fs::path& folder, const Snapshot& snapshot) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) fs::remove_all(entry);
  for (const auto& [name, bytes] : snapshot) {
    if (bytes.empty()) {
      fs::create_directory(folder / name);
    } else {
      WriteFile(folder / name, bytes);
    }
  }
}

std::vector<std::string> Differences(const Snapshot& a, const Snapshot& b) {
  Snapshot different;
  std::ranges::set_symmetric_difference(a, b, std::inserter(different, different.end()));
  std::vector<std::string> names;
  for (const auto& [name, bytes] : different) names.push_back(name);
  return names;
}

void PutEarlierModel(const fs::path& folder) {
  fs::create_directories(folder);
  WriteFile(folder / "config.json", R"({"model_type": "llama"})");
  for (const char* name :
       {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
        "model.safetensors.index.json", "tokenizer.json", "generation_config.json", "notes.txt"}) {
    WriteFile(folder / name, name);
  }
}

}  // namespace moe::test
