// A .moe file. One that opens is described, loaded, planned and run.

#include "engine/context.h"
#include "engine/run_graph.h"
#include "graph/text_form.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "tests/fuzz/model_file.h"

namespace moe::fuzz {
namespace {

using LoadedModel = std::shared_ptr<const Model>;

// A prompt of two tokens, and then a step of decoding.
Status GenerateWith(const LoadedModel& model) {
  MOE_ASSIGN_OR_RETURN(const auto context,
                       Context::Create(model, {.max_length = 3, .chunk_tokens = 2}));
  const int64_t vocabulary = context->program().info.vocabulary;
  std::vector<int32_t> tokens = {0, static_cast<int32_t>(vocabulary - 1)};
  for (int step = 0; step < 2; ++step) {
    const Extension extension = {.tokens = tokens, .sampling = {.temperature = 1}};
    int32_t next = 0;
    MOE_RETURN_IF_ERROR(context->Step({&extension, 1}, {.next_tokens = {&next, 1}}));
    Expect(next == kTokenNotFinite || (next >= 0 && next < vocabulary), "a token is in range");
    tokens = {std::max(next, 0)};
  }
  return OkStatus();
}

Status RunOnZeros(const LoadedModel& model) {
  static std::vector<std::byte> zeros(1 << 16);
  Sizes sizes;
  sizes[Symbol::kTokens] = 3;
  NamedViews inputs;
  const Graph& graph = model->checkpoint().graph;
  for (const ValueId id : graph.WithRole(Role::kInput)) {
    const TensorType& type = graph.values[id].type;
    // A larger input is left out, which RunModel refuses.
    if (type.Bytes(sizes) > std::ssize(zeros)) continue;
    inputs[graph.values[id].name] = {zeros.data(), type.dtype, type.Resolve(sizes)};
  }
  return RunModel(model, inputs).status();
}

Status RunMoeFile(std::string_view file) {
  static const moe::Target cpu = *moe::Target::Open({.device = "cpu", .threads = 1});
  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint, ParseMoe(AsBytes(file)));
  MOE_RETURN_IF_ERROR(VerifyHashes(checkpoint));
  Expect(!ToText(checkpoint.graph).empty(), "the graph can be printed");
  const bool speaks = LanguageInfo::Of(checkpoint).ok();
  moe::Target target = cpu;
  target.dtype = (file[offsetof(MoeHeader, checksum)] & 1) != 0 ? DType::kF32 : DType::kBF16;
  MOE_ASSIGN_OR_RETURN(const LoadedModel model,
                       Model::Load(std::make_shared<Checkpoint>(std::move(checkpoint)), target));
  return speaks ? GenerateWith(model) : RunOnZeros(model);
}

const Registration kMoe({
    .name = "moe",
    .run = RunMoeFile,
    .seeds = ModelFileSeeds,
    .mutate = MutateModelFile,
    .words = "i64 bf16 f16 state sequences routing.0 routing sample paged_attention targets",
});

}  // namespace
}  // namespace moe::fuzz
