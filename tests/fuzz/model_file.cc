#include "tests/fuzz/model_file.h"

#include <algorithm>
#include <cstring>

#include "engine/train/saved_training.h"
#include "graph/einsum/lowering.h"
#include "graph/layers/decoder.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "serialization/quantisation.h"
#include "tests/fuzz/model_editor.h"
#include "tests/fuzz/model_encoder.h"

namespace moe::fuzz {
namespace {

Checkpoint WithSmallWeights(Graph graph) {
  Checkpoint model{.graph = std::move(graph)};
  FitTensors(model);
  return model;
}

Checkpoint TinyDecoder(const DecoderLayerConfig& layer, bool tied_head) {
  Checkpoint model = WithSmallWeights(
      *BuildDecoder({.vocabulary = 9, .hidden = 6, .layers = {layer}, .tied_head = tied_head}));
  model.blobs = {{"generation_config.json", {"{}"}}};
  model.metadata = {{"family", std::string("tiny")},
                    {"context_length", int64_t{64}},
                    {"padding_token", int64_t{1}},
                    {"stop_tokens", std::vector<int64_t>{2, 8}}};
  return model;
}

Checkpoint PlainDecoder() {
  return TinyDecoder({.attention = {.heads = 1, .kv_heads = 1, .head_size = 2},
                      .moe = {.experts = 3, .top_k = 2, .width = 5}},
                     /*tied_head=*/true);
}

// As DeepSeek-V3's.
Checkpoint LatentDecoder() {
  return TinyDecoder({.attention = {.heads = 2,
                                    .kv_heads = 2,
                                    .head_size = 4,
                                    .rotated = 2,
                                    .interleaved = true,
                                    .latent = {.rank = 3, .query_rank = 2, .value_size = 3}},
                      .moe = {.experts = 4,
                              .top_k = 2,
                              .width = 3,
                              .score = "sigmoid",
                              .choice_bias = true,
                              .groups = 2,
                              .group_score = "best_two"}},
                     /*tied_head=*/true);
}

// As gpt-oss's.
Checkpoint BiasedDecoder() {
  return TinyDecoder(
      {.attention = {.heads = 2, .kv_heads = 1, .head_size = 2, .output_bias = true, .sinks = true},
       .moe = {.experts = 3,
               .top_k = 2,
               .width = 4,
               .biased = true,
               .glu = {{"limit", 7.0}, {"slope", 1.702}, {"shift", 1.0}}}},
      /*tied_head=*/true);
}

// Its lowering has the ops that no decoder has.
Graph BatchedProduct() {
  const TensorType x = {DType::kF32, {1, 2, 3}, Symbol::kTokens};
  const TensorType w = {DType::kF32, {3, 2, 4}};
  const auto contraction = *einsum::Contraction::Of("tem,meh->teh", x, w);
  GraphBuilder builder;
  const einsum::Term a{builder.Input("x", x), "tem"};
  const einsum::Term b{builder.Parameter("w", w.dims), "meh"};
  builder.Output("y", einsum::Lowering(builder, contraction).Multiply(a, b, "teh"));
  return *std::move(builder).Finish();
}

std::string WithTraining(const OptimiserConfig& optimiser, const std::string& frozen,
                         const std::string& note) {
  Checkpoint model = PlainDecoder();
  for (const auto& [name, tensor] : model.tensors) {
    for (int moment = 0; moment < optimiser.moments(); ++moment) {
      model.state[MomentName(moment, name)] = tensor;
    }
  }
  optimiser.WriteTo(model.metadata);
  model.metadata.insert({{"training.frozen", frozen},
                         {"training.steps", int64_t{3}},
                         {"training.applied", int64_t{2}},
                         {"training.note", note}});
  return EncodeModelFile(model);
}

// An insertion would spoil every offset of the FlatBuffer at once, so most changes are in place.
void OverwriteCatalogue(Mutator& mutator, std::string& file) {
  MoeHeader header = {};
  if (file.size() < sizeof header || mutator.OneIn(8)) return mutator.Bytes(file);
  std::memcpy(&header, file.data(), sizeof header);
  const size_t end = sizeof header + std::min(header.catalogue_bytes, file.size() - sizeof header);
  const size_t width = size_t{1} << mutator.Below(4);
  const size_t at = mutator.Below(end / width) * width;
  if (mutator.OneIn(4)) {
    std::string run = file.substr(at, 16);
    const size_t size = run.size();
    mutator.Bytes(run);
    run.copy(&file[at], size);
    return;
  }
  int64_t field = 0;
  std::memcpy(&field, &file[at], width);
  field = mutator.Integer(field);
  std::memcpy(&file[at], &field, width);
}

}  // namespace

Inputs ModelFileSeeds() {
  const DecoderLayerConfig full = {
      .attention = {.heads = 2,
                    .kv_heads = 1,
                    .head_size = 4,
                    .qkv_bias = true,
                    .qk_norm = QkNorm::kEachHead,
                    .clip = 2.5,
                    .window = 2},
      .moe = {.experts = 3, .top_k = 2, .width = 5, .shared_width = 2, .shared_gate = true}};
  const MoeConfig layer = {.experts = 4, .top_k = 2, .width = 3, .score = "sigmoid"};
  const Checkpoint packable =
      WithSmallWeights(*BuildMoeLayer(32, {.experts = 2, .top_k = 1, .width = 32}));
  return {EncodeModelFile(TinyDecoder(full, /*tied_head=*/false)),
          EncodeModelFile(PlainDecoder()),
          EncodeModelFile(LatentDecoder()),
          EncodeModelFile(BiasedDecoder()),
          EncodeModelFile(*QuantiseExperts(PlainDecoder(), "fp8")),
          EncodeModelFile(*QuantiseExperts(packable, "int4")),
          EncodeModelFile(*QuantiseExperts(packable, "mxfp4")),
          EncodeModelFile(WithSmallWeights(*BuildMoeLayer(5, layer))),
          EncodeModelFile(WithSmallWeights(BatchedProduct()))};
}

Inputs TrainingFileSeeds(const std::string& note) {
  OptimiserConfig adamw;
  adamw.cosine_steps = 9;
  adamw.balance_loss = 0.01;
  OptimiserConfig sgd;
  sgd.sgd = true;
  sgd.momentum = 0.9;
  sgd.bias_rate = 0.001;
  return {WithTraining(adamw, "", note), WithTraining(sgd, "embedding *norm", note)};
}

void MutateModelFile(Mutator& mutator, std::string& file) {
  if (mutator.OneIn(2)) {
    if (StatusOr<Checkpoint> model = ParseMoe(AsBytes(file)); model.ok()) {
      EditModel(mutator, *model);
      file = EncodeModelFile(*model);
      return;
    }
  }
  OverwriteCatalogue(mutator, file);
  if (!mutator.OneIn(64)) SealModelFile(file);
}

void MutateModelMetadata(Mutator& mutator, std::string& file) {
  StatusOr<Checkpoint> model = ParseMoe(AsBytes(file));
  if (!model.ok()) return MutateModelFile(mutator, file);
  auto* note = std::get_if<std::string>(&model->metadata["training.note"]);
  if (note != nullptr && mutator.OneIn(2)) {
    mutator.Json(*note);
  } else {
    EditAttributes(mutator, model->metadata);
  }
  file = EncodeModelFile(*model);
}

}  // namespace moe::fuzz
