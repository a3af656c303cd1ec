// The loss and every gradient of each family's small checkpoint, against transformers under
// PyTorch's autograd. tests/fixtures/models/make_gradients.py records those.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/passes/differentiate.h"
#include "graph/passes/fuse.h"
#include "graph/passes/loss.h"
#include "graph/passes/placement.h"
#include "graph/passes/precision.h"
#include "graph/passes/recompute.h"
#include "graph/passes/shard.h"
#include "graph/passes/stages.h"
#include "serialization/hub/model_spec.h"
#include "serialization/hub/order.h"
#include "serialization/open.h"
#include "serialization/safetensors.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/job.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Job;
using test::Must;
using test::Tensors;

constexpr double kTolerance = 1e-4;
constexpr size_t kSketchBins = 61;

void Append(std::vector<float>& values, DType dtype, std::span<const std::byte> bytes) {
  const int64_t count = std::ssize(bytes) / SizeOf(dtype);
  if (dtype == DType::kI32) {
    std::vector<int32_t> ints(count);
    std::memcpy(ints.data(), bytes.data(), bytes.size());
    values.insert(values.end(), ints.begin(), ints.end());
  } else {
    values.resize(values.size() + count);
    Convert(dtype, bytes.data(), DType::kF32, &values[values.size() - count], count);
  }
}

// As the script's.
std::vector<float> Sketch(std::span<const float> values) {
  std::vector<double> bins(kSketchBins);
  for (uint64_t i = 0; i < values.size(); ++i) {
    bins[i % kSketchBins] += (i * i * 2654435761 >> 20) % 2 == 0 ? values[i] : -values[i];
  }
  return {bins.begin(), bins.end()};
}

std::vector<float> InHubOrder(const hub::HubTensor& tensor, std::span<const float> values) {
  if (tensor.order.plain()) return {values.begin(), values.end()};
  std::vector<float> ordered;
  Must(hub::HubOrderer(tensor, DType::kF32)
           .Push(std::as_bytes(values), [&](int64_t /*offset*/, std::span<const std::byte> matrix) {
             Append(ordered, DType::kF32, matrix);
             return OkStatus();
           }));
  return ordered;
}

class ModelGradients : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    const auto& [family, device] = GetParam();
    MOE_OPEN_DEVICE_OR_SKIP(device_, device);
    const std::filesystem::path folder = test::Fixture(Cat("models/", family));
    model_ = Must(OpenCheckpoint(folder));
    spec_ = Must(hub::ReadModelSpec(test::ReadFile(folder / "config.json")));
    const Safetensors file =
        Must(ReadSafetensors(test::Fixture(Cat("gradients/", family, ".safetensors"))));
    for (const NamedTensor& tensor : file.tensors)
      Append(recorded_[tensor.name], tensor.dtype, tensor.bytes);
  }

  // The recorded sequences have 40, 23 and 7 tokens, and a rank takes whole ones.
  Job JobOf(std::vector<int64_t> tokens,
            const std::function<bool(const Value&)>& frozen = {}) const {
    Job job{.graph = model_.graph, .tokens = std::move(tokens), .bucket = 128};
    job.bound = std::ranges::max(job.tokens) + 2;
    Must(AppendLoss(job.graph));
    MarkStages(job.graph);
    Must(Differentiate(job.graph, frozen));
    for (const auto& [name, tensor] : model_.tensors) {
      std::vector<float>& values = job.tensors[name];
      Must(tensor.Read(DType::kF32, [&](std::span<const std::byte> chunk) {
        Append(values, DType::kF32, chunk);
        return OkStatus();
      }));
    }
    for (const char* name : {"input_ids", "positions", "targets"})
      job.tensors[name] = recorded_.at(name);
    const auto counted = std::ranges::count_if(recorded_.at("targets"),
                                               [](float id) { return id != kIgnoredTarget; });
    job.tensors["target_count"].assign(job.ranks(), counted);
    job.tensors["grad.loss"].assign(job.ranks(), 1);
    return job;
  }

  // Each output, whole. What is replicated must have the same bits on every rank.
  Tensors Outputs(const Job& job) const {
    Tensors outputs;
    for (int rank = 0; const auto& result : test::RunOnThreads(job, job.Plans(*device_), device_)) {
      for (const auto& [name, share] : Must(StatusOr<Tensors>(result))) {
        const Value& value = job.graph.values[job.graph.Find(name)];
        const Dims& dims = value.type.dims;
        if (!test::IsByExpert(value)) {
          EXPECT_TRUE(outputs.try_emplace(name, share).first->second == share) << name;
          continue;
        }
        outputs[name].resize(dims.Count());
        const int64_t size = dims.Count(1);
        const Placement placement = Must(Placement::Make(dims[0], job.ranks(), {}));
        for (int64_t local = 0; const int32_t expert : placement.ExpertsOf(rank)) {
          std::copy_n(&share[local++ * size], size, &outputs[name][expert * size]);
        }
      }
      ++rank;
    }
    return outputs;
  }

  // The tensors that transformers holds a parameter in. None for one that is computed.
  hub::Layout RecordedLayoutOf(const Value& parameter) const {
    for (const hub::Layout& layout :
         hub::LayoutsOf(parameter, spec_.decoder, spec_.family->spellings)) {
      if (recorded_.contains(layout.front().name)) return layout;
    }
    return {};
  }

  void RunAndCompare(const Job& job, double tolerance = kTolerance) const {
    const Tensors outputs = Outputs(job);
    Tensors got = {{"loss", outputs.at("loss")}};
    for (const ValueId id : model_.graph.WithRole(Role::kParameter)) {
      const Value& parameter = model_.graph.values[id];
      for (int64_t first = 0; const hub::HubTensor& tensor : RecordedLayoutOf(parameter)) {
        const std::span gradient = outputs.at(GradientName(parameter.name));
        got[tensor.name] = Sketch(InHubOrder(tensor, gradient.subspan(first, tensor.dims.Count())));
        first += tensor.dims.Count();
      }
    }
    double worst = 0;
    for (const auto& [name, want] : recorded_) {
      if (job.tensors.contains(name)) continue;
      ASSERT_TRUE(got.contains(name)) << name;
      const double error = test::ErrorOf(got.at(name), want);
      EXPECT_LE(error, tolerance) << name << " on " << job.ranks() << " ranks";
      worst = std::max(worst, error);
    }
    RecordProperty("worst_error", Cat(worst));
  }

  std::shared_ptr<Device> device_;
  Checkpoint model_;
  hub::ModelSpec spec_;
  Tensors recorded_;
};

TEST_P(ModelGradients, MatchOnOneRank) { RunAndCompare(JobOf({70})); }

int64_t CountOf(const Graph& graph, std::string_view op) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) { return node.Is(op); });
}

bool IsRowFusion(const Node& fused) {
  return fused.Is("rms_norm_grad") || fused.Is("split_heads") || fused.Is("split_heads_grad");
}

void ExpectRowsFused(const Graph& graph, const AttentionConfig& attention) {
  for (const char* op : {"rms_norm_input_grad", "rms_norm_weight_grad", "cross_entropy"}) {
    EXPECT_EQ(CountOf(graph, op), 0) << op;
  }
  if (attention.latent.rank > 0) return;  // It has no fused projection to split.
  for (const char* op : {"slice", "slice_grad", "rope", "rope_grad", "clamp", "clamp_grad"}) {
    EXPECT_EQ(CountOf(graph, op), 0) << op;
  }
}

// A CPU would not choose these by itself.
TEST_P(ModelGradients, MatchWithTheRowsFused) {
  if (device_->info().kind != "cpu") GTEST_SKIP() << "a GPU fuses all that it has kernels for";
  for (const bool recomputed : {false, true}) {
    SCOPED_TRACE(recomputed ? "recomputed" : "kept");
    Job job = JobOf({70});
    if (recomputed) RecomputeStages(job.graph);
    Fuse(job.graph, IsRowFusion);
    ExpectRowsFused(job.graph, spec_.decoder.layers[0].attention);
    RunAndCompare(job);
  }
}

// There each weight's gradient has a reader right after it, which a fused node must not pass.
TEST_P(ModelGradients, HaveTheirRowsFusedOnSeveralRanks) {
  Graph graph = JobOf({70}).graph;
  ASSERT_OK(Shard(graph, {.ranks = 2}));
  Fuse(graph, IsRowFusion);
  ExpectRowsFused(graph, spec_.decoder.layers[0].attention);
  // Only a shared expert, or latent attention, makes sums that no norm takes.
  if (spec_.decoder.layers.back().moe.shared_width == 0) {
    EXPECT_EQ(CountOf(graph, "add"), CountOf(model_.graph, "add"));
  }
}

TEST_P(ModelGradients, AreTheSameBelowAFrozenHead) {
  Tensors all = Outputs(JobOf({70}));
  all.erase("grad.head");
  all.erase("grad.embedding");
  const auto frozen = [](const Value& value) {
    return value.name == "head" || value.name == "embedding";
  };
  EXPECT_TRUE(Outputs(JobOf({70}, frozen)) == all);
}

TEST_P(ModelGradients, MatchOnTwoRanks) { RunAndCompare(JobOf({63, 7})); }

TEST_P(ModelGradients, MatchOnThreeRanksWithOverlap) {
  Job job = JobOf({40, 23, 7});
  job.overlap = {.enabled = true, .chunks = 1};
  RunAndCompare(job);
}

TEST_P(ModelGradients, MatchWhenARankHasNoTokens) { RunAndCompare(JobOf({40, 0, 30})); }

TEST_P(ModelGradients, AreZeroWhenNoTargetCounts) {
  Job job = JobOf({40, 30});
  std::ranges::fill(job.tensors["targets"], kIgnoredTarget);
  std::ranges::fill(job.tensors["target_count"], 0);
  for (const auto& [name, values] : Outputs(job)) {
    EXPECT_EQ(std::ranges::count(values, 0.0F), std::ssize(values)) << name;
  }
}

// Rounding flips some routing, so this can hold only the whole gradient, and loosely.
TEST_P(ModelGradients, PointTheSameWayInBf16) {
  Job job = JobOf({40, 30});
  const Tensors exact = Outputs(job);
  ASSERT_OK(SetPrecision(job.graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  const Tensors rounded = Outputs(job);
  EXPECT_LE(test::ErrorOf(rounded.at("loss"), exact.at("loss")), 1e-2);
  double errors = 0, squares = 0;
  for (const auto& [name, want] : exact) {
    if (name == "loss") continue;
    for (size_t i = 0; const double got : rounded.at(name)) {
      errors += (got - want[i]) * (got - want[i]);
      squares += want[i] * want[i];
      ++i;
    }
  }
  RecordProperty("error", Cat(std::sqrt(errors / squares)));
  EXPECT_LE(std::sqrt(errors / squares), 0.2);
}

INSTANTIATE_TEST_SUITE_P(
    Families, ModelGradients,
    testing::Combine(testing::Values("deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss",
                                     "granitemoe", "llama", "mixtral", "olmoe", "qwen2_moe",
                                     "qwen3_moe"),
                     testing::Values("cpu", "cuda")),
    [](const auto& info) { return Cat(std::get<0>(info.param), "_", std::get<1>(info.param)); });

}  // namespace
}  // namespace moe
