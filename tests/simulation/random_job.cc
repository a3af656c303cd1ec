#include "tests/simulation/random_job.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "graph/layers/feed_forward.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/precision.h"
#include "graph/passes/recompute.h"
#include "graph/passes/shard.h"
#include "graph/passes/split.h"
#include "graph/passes/stages.h"
#include "ops/defs/collectives.h"
#include "tests/support/status.h"

namespace moe::simulation {
namespace {

using test::Job;
using test::Must;

// The weight of a dense layer in the stack, which the generic collectives compute.
constexpr std::string_view kMixer = "mixer";

// Gives the same numbers on every platform, which <random>'s distributions do not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int64_t Between(int64_t least, int64_t most) { return least + random_() % (most - least + 1); }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

 private:
  std::mt19937_64 random_;
};

MoeConfig DrawLayer(Dice& dice, int64_t experts) {
  return {.experts = experts,
          .top_k = dice.Between(1, std::min<int64_t>(experts, 3)),
          .width = dice.Between(1, 6),
          .score = dice.OneIn(2) ? "softmax" : "sigmoid",
          .renormalise = dice.OneIn(2),
          .scale = 1.5,
          .shared_width = dice.OneIn(2) ? dice.Between(1, 6) : 0,
          .shared_gate = dice.OneIn(2)};
}

Graph DrawStack(Dice& dice, const Job& job, bool mixed) {
  const int64_t hidden = dice.Between(2, 9);
  const int64_t layers = dice.Between(1, 3);
  const int64_t mixed_layer = mixed ? dice.Between(0, layers - 1) : -1;
  GraphBuilder b;
  ValueId x = b.Input("x", {DType::kF32, {1, hidden}, Symbol::kTokens});
  for (int64_t layer = 0; layer < layers; ++layer) {
    // One table of ranks serves all layers.
    const int64_t experts =
        job.expert_ranks.empty() ? dice.Between(1, 10) : std::ssize(job.expert_ranks);
    const ValueId y = Moe(b, Cat(layer, "."), x, DrawLayer(dice, experts));
    x = dice.OneIn(4) ? y : b.Apply("add", {x, y}, {{"scale", 0.5}});
    if (layer != mixed_layer) continue;
    const ValueId mixer = b.Input(std::string(kMixer), {DType::kF32, {hidden, hidden}});
    x = b.Apply("linear", {x, mixer}, {{"scale", 0.1}});
  }
  b.Output("y", x);
  return Must(std::move(b).Finish());
}

// Makes the mixer the result of collectives on a new input. One more gives an output that nothing
// reads, so that only the end of the run waits for it.
void AddGenericCollectives(Dice& dice, int ranks, Graph& graph) {
  std::vector<Node> stack = std::exchange(graph.nodes, {});
  const auto apply = [&](std::string_view op, ValueId x, ValueId y) {
    ValueIds inputs(op == "all_to_all" ? kFirstPayload + 1 : 1, kAbsent);
    inputs.back() = x;
    graph.nodes.push_back(CollectiveNode(op, std::move(inputs), {y}, ranks));
    graph.values[y].type = Must(graph.Infer(graph.nodes.back()))[0];
    return y;
  };
  const ValueId mixer = graph.Find(kMixer);
  graph.values[mixer].role = Role::kTemporary;
  TensorType blocks = graph.values[mixer].type;
  blocks.dims[0] *= ranks;

  ValueId x = graph.Add({"blocks", Role::kInput, blocks});
  if (dice.OneIn(2)) x = apply("all_to_all", x, graph.Add({}));
  if (dice.OneIn(2)) x = apply("all_reduce", x, graph.Add({}));
  apply("reduce_scatter", x, mixer);
  std::ranges::move(stack, std::back_inserter(graph.nodes));
  apply("all_gather", mixer, graph.Add({"gathered", Role::kOutput}));
}

void DrawTokens(Dice& dice, Job& job) {
  const int64_t granule = std::max(job.overlap.chunks, 1) * kChunkGranule;
  job.bucket = granule * dice.Between(1, granule > 16 ? 1 : 2);
  const int64_t most = dice.OneIn(12) ? 0 : dice.Between(1, job.bucket);
  for (int64_t& tokens : job.tokens) tokens = dice.OneIn(4) ? 0 : dice.Between(most / 4, most);
  job.bound = dice.OneIn(3) ? job.bucket : std::ranges::max(job.tokens);
}

void DrawTensors(Dice& dice, Job& job) {
  const int64_t tokens = std::reduce(job.tokens.begin(), job.tokens.end());
  for (const Value& value : job.graph.values) {
    if (value.role != Role::kInput && value.role != Role::kParameter) continue;
    const int64_t copies = value.type.symbol == Symbol::kTokens ? tokens
                           : value.role == Role::kInput         ? job.ranks()
                                                                : 1;
    std::vector<float>& floats = job.tensors[value.name];
    floats.resize(copies * value.type.dims.Count());
    for (float& element : floats) element = dice.Between(-1000, 1000) / 1400.F;
  }
}

}  // namespace

Job RandomJob(uint64_t seed) {
  Dice dice(seed);
  Job job{.tokens = std::vector<int64_t>(1 + seed % 8)};
  if (dice.OneIn(2)) job.expert_ranks.resize(dice.Between(1, 10));
  for (int32_t& rank : job.expert_ranks) rank = dice.Between(0, job.ranks() - 1);

  const bool backward = dice.OneIn(3);
  const bool mixed = dice.OneIn(3);
  job.graph = DrawStack(dice, job, mixed);
  if (backward) {
    MarkStages(job.graph);
    Must(Differentiate(job.graph, [](const Value& value) { return value.name == kMixer; }));
    if (dice.OneIn(3)) RecomputeStages(job.graph);
    job.keeping = dice.OneIn(2) ? Keeping::kTokens : Keeping::kProducts;
  }
  const DType dtype = dice.OneIn(4) ? DType::kBF16 : DType::kF32;
  Must(SetPrecision(job.graph, dtype, [&](const Value&) { return dtype; }));
  if (mixed) AddGenericCollectives(dice, job.ranks(), job.graph);

  job.overlap = {.enabled = !dice.OneIn(12),
                 .chunks = dice.OneIn(8) ? 0 : 1 << dice.Between(0, 2),
                 .keep_own = dice.OneIn(2),
                 .slices = dice.OneIn(3) ? 4 : 1};
  DrawTokens(dice, job);
  DrawTensors(dice, job);
  return job;
}

}  // namespace moe::simulation
