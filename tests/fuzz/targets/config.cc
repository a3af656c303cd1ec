// Parts: the JSON files of a Hugging Face folder. With an index, the folder is opened on the shards
// of a fixture. Without one, the model is built with new weights.

#include <array>

#include "graph/validate.h"
#include "serialization/hub/companions.h"
#include "serialization/hub/new_model.h"
#include "serialization/open.h"
#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

constexpr std::array kFolderFiles = {"config.json", "generation_config.json",
                                     "model.safetensors.index.json", "chat_template.json"};
constexpr size_t kIndexPart = 2;

std::string ShardName(int number) { return Cat("model-0000", number, "-of-00003.safetensors"); }

std::filesystem::path FolderWithShards() {
  std::filesystem::path folder = Scratch() / "hub";
  std::filesystem::create_directory(folder);
  for (const int number : {1, 2, 3}) {
    std::filesystem::copy(test::Fixture("models/qwen3_moe") / ShardName(number), folder);
  }
  return folder;
}

Status RunConfig(std::string_view input) {
  static const std::filesystem::path folder = FolderWithShards();
  const Inputs parts = SplitParts(input, kFolderFiles.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    std::filesystem::remove(folder / kFolderFiles[i]);
    if (!parts[i].empty()) test::WriteFile(folder / kFolderFiles[i], parts[i]);
  }
  MOE_ASSIGN_OR_RETURN(Checkpoint model, parts[kIndexPart].empty() ? hub::NewModel(folder, 0)
                                                                   : OpenCheckpoint(folder));
  const Status valid = ValidateLogical(model.graph);
  Expect(valid.ok(), Cat("the graph can be stored, but ", valid.message()));
  MOE_RETURN_IF_ERROR(hub::IgnoredGenerationSettings(model).status());
  return hub::IgnoredTrainingSettings(model).status();
}

Inputs ConfigSeeds() {
  const auto config = [](const char* family) {
    return test::ReadFile(test::Fixture(Cat("models/", family, "/config.json")));
  };
  const std::string generation = R"({"eos_token_id": [2, 5], "top_p": 0.9, "do_sample": true})";
  Inputs seeds;
  for (const char* family : {"deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss", "gpt_oss_mxfp4",
                             "granitemoe", "llama", "mixtral", "olmoe", "qwen2_moe"}) {
    seeds.push_back(JoinParts({config(family), generation}));
  }
  seeds.push_back(JoinParts({config("qwen3_moe"), generation,
                             Cat(R"({"weight_map": {"a": ")", ShardName(1), R"(", "b": ")",
                                 ShardName(2), R"(", "c": ")", ShardName(3), R"("}})"),
                             R"({"chat_template": "{{ messages }}"})"}));
  seeds.emplace_back(R"({"model_type": "olmoe", "num_hidden_layers": 1, "pad_token_id": -1,
      "clip_qkv": {"__float__": "Infinity"}, "output_router_logits": true,
      "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
      "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64,
        "beta_fast": 8, "beta_slow": 2, "mscale": 1, "mscale_all_dim": 0.5, "truncate": false}})");
  return seeds;
}

void MutateConfig(Mutator& mutator, std::string& input) {
  Inputs parts = SplitParts(input, kFolderFiles.size());
  std::string& other = mutator.Pick(parts);
  mutator.Json(other.empty() || mutator.OneIn(2) ? parts[0] : other);
  input = JoinParts(parts);
}

const Registration kConfig({
    .name = "config",
    .run = RunConfig,
    .seeds = ConfigSeeds,
    .mutate = MutateConfig,
    .words = "NaN -Infinity linear attention_factor partial_rotary_factor "
             "activation_scheme is_causal swish mlp_bias attention_bias ../ /",
});

}  // namespace
}  // namespace moe::fuzz
