// The differentiated MoE layer, on one rank and on several, against PyTorch's autograd in float64.

#include <algorithm>

#include "graph/layers/feed_forward.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/precision.h"
#include "serialization/safetensors.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/job.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Job;
using test::Must;

// As in tests/fixtures/gradients/make.py, whose files have 13 tokens.
constexpr int64_t kHidden = 8;
constexpr int64_t kSharedWidth = 24;
const std::map<std::string, MoeConfig> kFixtures = {
    {"softmax", {}},
    {"softmax_plain_shared", {.renormalise = false, .shared_width = kSharedWidth}},
    {"sigmoid_gated_shared",
     {.score = "sigmoid", .shared_width = kSharedWidth, .shared_gate = true}},
    {"sigmoid_plain", {.score = "sigmoid", .renormalise = false}},
    {"lopsided", {}},  // Every token chooses the experts 0 and 1.
};

// Its tensors hold the expected outputs too.
Job JobOf(const std::string& fixture, std::vector<int64_t> tokens, DType dtype = DType::kF32) {
  MoeConfig config = kFixtures.at(fixture);
  config.experts = 6;
  config.top_k = 2;
  config.width = 16;
  config.scale = 2.5;
  Job job{.graph = Must(BuildMoeLayer(kHidden, config)), .tokens = std::move(tokens), .bucket = 16};
  job.bound = std::ranges::max(job.tokens);
  Must(Differentiate(job.graph));
  Must(SetPrecision(job.graph, dtype, [&](const Value&) { return dtype; }));

  const Safetensors file =
      Must(ReadSafetensors(test::Fixture(Cat("gradients/", fixture, ".safetensors"))));
  for (const NamedTensor& tensor : file.tensors) {
    std::vector<float>& floats = job.tensors[tensor.name];
    floats.resize(tensor.dims.Count());
    Convert(tensor.dtype, tensor.bytes.data(), DType::kF32, floats.data(), std::ssize(floats));
  }
  return job;
}

class Gradients : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { MOE_OPEN_DEVICE_OR_SKIP(device_, GetParam()); }

  void RunAndCompare(const Job& job, double tolerance = 1e-4) {
    const auto results = test::RunOnThreads(job, job.Plans(*device_), device_);
    for (int rank = 0; rank < job.ranks(); ++rank) {
      ASSERT_OK(results[rank]);
      // Each input and parameter has an output to match.
      EXPECT_EQ(2 * results[rank]->size(), job.tensors.size());
      for (const auto& [name, got] : *results[rank]) {
        const std::vector<float> want = job.ShareOf(rank, name, job.tensors.at(name));
        ASSERT_EQ(got.size(), want.size()) << name;
        EXPECT_LE(test::ErrorOf(got, want), tolerance)
            << name << " on rank " << rank << " of " << job.ranks();
      }
    }
  }

  std::shared_ptr<Device> device_;
};

TEST_P(Gradients, MatchOnOneRank) {
  for (const auto& [fixture, config] : kFixtures) {
    SCOPED_TRACE(fixture);
    Job job = JobOf(fixture, {13});
    RunAndCompare(job);
    job.bound = job.bucket;
    RunAndCompare(job);
  }
}

TEST_P(Gradients, MatchOnTwoThreeAndFourRanks) {
  for (const auto& [fixture, config] : kFixtures) {
    for (const std::vector<int64_t>& tokens :
         {std::vector<int64_t>{8, 5}, {1, 9, 3}, {4, 2, 4, 3}}) {
      for (const bool overlap : {false, true}) {
        SCOPED_TRACE(Cat(fixture, overlap ? " with" : " without", " overlap"));
        Job job = JobOf(fixture, tokens);
        job.overlap = {.enabled = overlap, .chunks = 1};
        RunAndCompare(job);
      }
    }
  }
}

TEST_P(Gradients, AreCloseInBf16) {
  for (const auto& [fixture, config] : kFixtures) {
    SCOPED_TRACE(fixture);
    RunAndCompare(JobOf(fixture, {13}, DType::kBF16), 3e-2);
    RunAndCompare(JobOf(fixture, {6, 7}, DType::kBF16), 3e-2);
  }
}

// The experts of the other ranks get no rows, and so exact zeros.
TEST_P(Gradients, MatchWhenAllTokensGoToOneRank) {
  RunAndCompare(JobOf("lopsided", {4, 5, 4}));
  Job job = JobOf("lopsided", {3, 3, 3, 4});
  job.expert_ranks = {3, 3, 0, 1, 2, 0};
  RunAndCompare(job);
}

// Rank 0 gets 26 rows, and has room to keep 12 of them, or 24 in each of two chunks.
TEST_P(Gradients, MatchWhenARankOfEightGetsMoreThanItCanKeep) {
  for (const Keeping keeping : {Keeping::kTokens, Keeping::kProducts}) {
    for (const int chunks : {1, 2}) {
      Job job = JobOf("lopsided", {2, 1, 4, 0, 1, 2, 2, 1});
      job.expert_ranks = {0, 0, 1, 3, 5, 7};
      job.keeping = keeping;
      job.overlap.chunks = chunks;
      EXPECT_EQ(job.Plans(*device_).front().chunks, chunks);
      RunAndCompare(job);
    }
  }
}

TEST_P(Gradients, MatchInChunks) {
  for (const auto& [fixture, config] : kFixtures) {
    for (const Keeping keeping : {Keeping::kTokens, Keeping::kProducts}) {
      SCOPED_TRACE(fixture);
      Job job = JobOf(fixture, {11, 2});
      job.keeping = keeping;
      job.overlap.chunks = 2;
      RunAndCompare(job);
    }
  }
}

TEST_P(Gradients, MatchWhenARankHasNoTokens) {
  RunAndCompare(JobOf("sigmoid_gated_shared", {0, 13}));
  RunAndCompare(JobOf("softmax", {6, 0, 7, 0}));
}

TEST_P(Gradients, MatchWhenARankHasNoExperts) {
  Job job = JobOf("softmax_plain_shared", {5, 4, 4});
  job.expert_ranks = {2, 0, 2, 2, 0, 2};
  RunAndCompare(job);
}

TEST_P(Gradients, AreZeroWhenNoRankHasTokens) {
  for (const int ranks : {1, 2}) {
    Job job = JobOf("sigmoid_gated_shared", std::vector<int64_t>(ranks));
    job.bound = 1;
    for (auto& [name, values] : job.tensors) {
      if (name.starts_with("grad.")) std::ranges::fill(values, 0);
    }
    RunAndCompare(job);
  }
}

// The layer has no scale in a sum or a dense product, so these values come from the formulas.
TEST_P(Gradients, TakeEachScaleOnce) {
  GraphBuilder b;
  const TensorType rows = {DType::kF32, {1, 1}, Symbol::kTokens};
  const ValueId a = b.Input("a", rows);
  const ValueId product =
      b.Apply("linear", {b.Input("x", rows), b.Parameter("w", {1, 1})}, {{"scale", 3.0}});
  b.Output("y", b.Apply("add", {a, product}, {{"scale", 0.25}}));
  Job job{.graph = Must(std::move(b).Finish()), .tokens = {1}, .bound = 1, .bucket = 1};
  ASSERT_OK(Differentiate(job.graph));
  job.tensors = {{"a", {1}},      {"x", {2}},      {"w", {4}},       {"y", {7}},
                 {"grad.y", {8}}, {"grad.a", {8}}, {"grad.x", {24}}, {"grad.w", {12}}};
  RunAndCompare(job);
}

TEST_P(Gradients, KeepTheDigitsOfASmallScale) {
  for (const float scale : {1e-5F, -1e-9F}) {
    GraphBuilder b;
    const TensorType rows = {DType::kF32, {1, 1}, Symbol::kTokens};
    const ValueId a = b.Input("a", rows);
    b.Output("y", b.Apply("add", {a, b.Input("x", rows)}, {{"scale", double{scale}}}));
    Job job{.graph = Must(std::move(b).Finish()), .tokens = {1}, .bound = 1, .bucket = 1};
    ASSERT_OK(Differentiate(job.graph));
    job.tensors = {{"a", {0}},      {"x", {2}},      {"y", {2 * scale}},
                   {"grad.y", {8}}, {"grad.a", {8}}, {"grad.x", {8 * scale}}};
    RunAndCompare(job, 1e-6);
  }
}

// y = (p + q) x + p x, where the sum hands one gradient to both p and q.
TEST_P(Gradients, OfSharedParametersAreSummedOnceOverTheRanks) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, 1}, Symbol::kTokens});
  const ValueId p = b.Parameter("p", {1, 1});
  const ValueId sum = b.Apply("add", {p, b.Parameter("q", {1, 1})});
  b.Output("y", b.Apply("add", {b.Apply("linear", {x, sum}), b.Apply("linear", {x, p})}));
  Job job{.graph = Must(std::move(b).Finish()), .tokens = {1, 1}, .bound = 1, .bucket = 1};
  ASSERT_OK(Differentiate(job.graph));
  job.tensors = {{"x", {2, 3}},      {"p", {4}},           {"q", {5}},       {"y", {26, 39}},
                 {"grad.y", {1, 2}}, {"grad.x", {13, 26}}, {"grad.p", {16}}, {"grad.q", {8}}};
  RunAndCompare(job);
}

TEST_P(Gradients, TravelOnTheCollectiveStream) {
  for (const bool overlap : {false, true}) {
    Job job = JobOf("softmax", {8, 5});
    job.overlap = {.enabled = overlap, .chunks = 1};
    job.keeping = Keeping::kTokens;
    for (const Plan& plan : job.Plans(*device_)) {
      std::vector<std::string_view> transfers;
      for (const Step& step : plan.steps) {
        if (!step.works()) continue;
        EXPECT_EQ(step.stream == StreamKind::kCollective, step.kind == Step::Kind::kCollective);
        if (step.stream == StreamKind::kCollective) transfers.push_back(step.name);
      }
      // Each once: the second gather of x finds its rows on the experts' rank already.
      EXPECT_THAT(transfers, testing::UnorderedElementsAre("ep_prepare", "ep_dispatch",
                                                           "ep_combine", "ep_combine_grad",
                                                           "ep_dispatch_grad", "all_reduce"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Gradients, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace moe
