#include "tests/benchmarks/workloads.h"

#include <map>
#include <memory>
#include <sstream>

#include "engine/engine.h"
#include "engine/experimental/tools.h"
#include "tests/support/files.h"

namespace moe::test {
namespace {

constexpr int64_t kSequenceLength = 64;
constexpr int64_t kNarrowVocabulary = 256;

// So narrow that the engine's own books outweigh the weights and the arithmetic.
constexpr std::string_view kNarrowWidths =
    R"("hidden_size": 16, "moe_intermediate_size": 8, "num_attention_heads": 2,
       "num_key_value_heads": 1, "head_dim": 8, "vocab_size": 256)";
constexpr std::string_view kRealWidths =
    R"("hidden_size": 4096, "moe_intermediate_size": 1536, "num_attention_heads": 64,
       "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936)";

Target OneCpuThread() { return {.device = "cpu", .threads = 1}; }

// Its weights are drawn only when they are read.
Checkpoint NewQwen(const Scale& scale, std::string_view widths) {
  std::ostringstream config;
  config << R"({"model_type": "qwen3_moe", "num_experts_per_tok": 8, "norm_topk_prob": true,)"
         << R"("num_hidden_layers": )" << scale.layers << R"(, "num_experts": )" << scale.experts
         << ", " << widths << "}";
  const TempDir folder;
  WriteFile(folder / "config.json", config.view());
  return Checkpoint::FromConfig(folder / "config.json").value();
}

// Holds the narrow model as `folder` and as `model.moe`, in bf16.
const TempDir& NarrowFiles(const Scale& scale) {
  static std::map<std::pair<int64_t, int64_t>, TempDir> all;
  const auto [entry, is_new] = all.try_emplace({scale.layers, scale.experts});
  const TempDir& files = entry->second;
  if (is_new) {
    NewQwen(scale, kNarrowWidths).Export(files / "folder", Precision::kBf16).value();
    Checkpoint::Open(files / "folder")->Save(files / "model.moe").value();
  }
  return files;
}

Checkpoint OpenNarrow(const Scale& scale) {
  return Checkpoint::Open(NarrowFiles(scale) / "model.moe").value();
}

template <typename T>
std::shared_ptr<T> Shared(T value) {
  return std::make_shared<T>(std::move(value));
}

std::vector<int32_t> IdsFor(const Scale& scale) {
  std::vector<int32_t> ids(scale.tokens);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i * 37 % kNarrowVocabulary;
  return ids;
}

ContextOptions ContextFor(const Scale& scale) {
  return {.max_sequences = scale.tokens / kSequenceLength,
          .max_length = kSequenceLength,
          .chunk_tokens = scale.tokens};
}

Work Loading(const std::filesystem::path& path) {
  return [path] { Model::Load(Checkpoint::Open(path).value(), OneCpuThread()).value(); };
}
Work LoadFile(const Scale& scale) { return Loading(NarrowFiles(scale) / "model.moe"); }
Work LoadFolder(const Scale& scale) { return Loading(NarrowFiles(scale) / "folder"); }

Work CreateContext(const Scale& scale) {
  const auto model = Shared(Model::Load(OpenNarrow(scale), OneCpuThread()).value());
  return [=] { Context::Create(*model, ContextFor(scale)).value(); };
}

Work ServingStep(const Scale& scale) {
  const Model model = Model::Load(OpenNarrow(scale), OneCpuThread()).value();
  const auto context = Shared(Context::Create(model, ContextFor(scale)).value());
  const auto ids = Shared(IdsFor(scale));
  std::vector<Extension> prompts(scale.tokens / kSequenceLength);
  for (int32_t i = 0; i < prompts.size(); ++i) {
    prompts[i] = {i, std::span(*ids).subspan(i * kSequenceLength, kSequenceLength)};
  }
  return [context, ids, prompts] {
    context->Step(prompts).value();
    for (const Extension& prompt : prompts) context->Truncate(prompt.sequence, 0).value();
  };
}

Trainer TrainerFor(const Checkpoint& checkpoint, const Scale& scale) {
  const TrainerOptions options{.max_tokens = scale.tokens,
                               .optimiser = Optimiser{.bias_rate = 1e-3}};
  return Trainer::Create(checkpoint, options, OneCpuThread()).value();
}

Work CreateTrainer(const Scale& scale) {
  const auto checkpoint = Shared(OpenNarrow(scale));
  return [=] { TrainerFor(*checkpoint, scale).parameters(); };
}

Work TrainingStep(const Scale& scale) {
  const auto trainer = Shared(TrainerFor(OpenNarrow(scale), scale));
  return [trainer, ids = IdsFor(scale)] {
    const int64_t rows = std::ssize(ids) / kSequenceLength;
    trainer->Forward({{"input_ids", {ids.data(), kInt32, {rows, kSequenceLength}}}}).value();
    trainer->Backward().value();
    trainer->Update().value();
  };
}

enum class Planned { kServing, kTraining, kRecomputing };

// As `engine plan` does it: on several ranks, that is the best plan and the serial one.
template <Planned kWhat, int kRanks>
Work Planning(const Scale& scale) {
  const auto checkpoint = Shared(NewQwen(scale, kRealWidths));
  const experimental::PlanOptions options{.tokens = scale.tokens,
                                          .ranks = kRanks,
                                          .train = kWhat != Planned::kServing,
                                          .recompute = kWhat == Planned::kRecomputing,
                                          .as_h100 = true,
                                          .summary = true};
  return [=] { experimental::Plan(*checkpoint, OneCpuThread(), options).value(); };
}

constexpr Workload kWorkloads[] = {
    {"LoadFile", LoadFile},
    {"LoadFolder", LoadFolder},
    {"CreateContext", CreateContext},
    {"CreateTrainer", CreateTrainer},
    {"ServingStep", ServingStep},
    {"TrainingStep", TrainingStep},
    {"PlanServing", Planning<Planned::kServing, 1>, true},
    {"PlanServingOn8", Planning<Planned::kServing, 8>, true},
    {"PlanTraining", Planning<Planned::kTraining, 1>, true},
    {"PlanTrainingOn8", Planning<Planned::kTraining, 8>, true},
    {"PlanRecomputingOn8", Planning<Planned::kRecomputing, 8>, true},
};

}  // namespace

std::vector<NamedScale> Tenfold(const Scale& usual) {
  return {{"10x_layers", {10 * usual.layers, usual.experts, usual.tokens}},
          {"10x_experts", {usual.layers, 10 * usual.experts, usual.tokens}},
          {"10x_tokens", {usual.layers, usual.experts, 10 * usual.tokens}}};
}

std::span<const Workload> Workloads() { return kWorkloads; }

}  // namespace moe::test
