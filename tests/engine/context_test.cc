#include "engine/context.h"

#include <random>
#include <thread>

#include "tests/engine/fixture_model.h"

namespace moe {
namespace {

using test::Must;
using test::RelativeError;

class Steps : public test::OnEachDevice {
 protected:
  std::unique_ptr<Context> Make(const ContextOptions& options, DType dtype = DType::kF32) const {
    return Must(Context::Create(fixture_.Load({GetParam(), dtype}), options));
  }
  std::span<const int32_t> Ids(int64_t count, int sequence = 0) const {
    return fixture_.Part(fixture_.ids, sequence, 0, count);
  }

  static std::vector<int32_t> Generate(Context& context, std::span<const int32_t> prompt,
                                       const Sampling& sampling) {
    Must(context.Truncate(0, 0));
    std::vector<int32_t> tokens(20);
    Extension extension{.tokens = prompt, .sampling = sampling};
    for (int32_t& token : tokens) {
      Must(context.Step({&extension, 1}, {.next_tokens = {&token, 1}}));
      extension.tokens = {&token, 1};
    }
    return tokens;
  }

  test::FixtureModel fixture_{test::Fixture("models/qwen3_moe")};
  const int64_t vocabulary_ = Must(LanguageInfo::Of(*fixture_.checkpoint)).vocabulary;
};

// Sequences join, grow by any amount, are cut back and leave, so pages end up shuffled and reused.
TEST_P(Steps, RaggedStepsInSmallChunksEqualWholeSequences) {
  constexpr int kSequences = 5;
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const auto context = Make({.max_sequences = kSequences,
                               .max_length = fixture_.length(),
                               .chunk_tokens = 11,
                               .replay_routing = true},
                              dtype);
    std::mt19937 random(1);
    for (int step = 0; step < 60; ++step) {
      std::vector<Extension> extensions;
      std::vector<int32_t> routing;
      std::vector<float> want;
      for (int sequence = 0; sequence < kSequences; ++sequence) {
        if (random() % 4 == 0) continue;
        int64_t past = Must(context->Length(sequence));
        if (past == fixture_.length()) Must(context->Truncate(sequence, past = random() % 20));
        const int64_t count = step % 3 == 0 ? 1 + random() % (fixture_.length() - past) : 1;
        const auto logits = static_cast<Logits>(random() % 3);
        const int row = sequence % 2;
        extensions.push_back({sequence, fixture_.Part(fixture_.ids, row, past, count), logits});
        std::ranges::copy(fixture_.Part(fixture_.routing, row, past, count),
                          back_inserter(routing));
        const int64_t wanted = logits == Logits::kAll ? count : logits == Logits::kLast ? 1 : 0;
        std::ranges::copy(fixture_.Part(fixture_.logits, row, past + count - wanted, wanted),
                          back_inserter(want));
      }
      std::vector<float> got(want.size());
      std::vector<int32_t> next(extensions.size());
      ASSERT_OK(context->Step(extensions,
                              {.next_tokens = next, .logits = got, .replayed_routing = routing}));
      if (want.empty()) continue;
      ASSERT_LT(RelativeError(got, want), dtype == DType::kF32 ? 1e-4 : 4 * fixture_.bf16_error)
          << "step " << step;

      auto end = got.begin();
      for (size_t i = 0; i < extensions.size(); ++i) {
        const Extension& extension = extensions[i];
        if (extension.logits == Logits::kNone) {
          EXPECT_EQ(next[i], -1);
          continue;
        }
        end += vocabulary_ * (extension.logits == Logits::kAll ? std::ssize(extension.tokens) : 1);
        EXPECT_EQ(next[i], std::max_element(end - vocabulary_, end) - (end - vocabulary_));
      }
    }
    EXPECT_EQ(Must(context->NonFiniteRows()), 0);
  }
}

TEST_P(Steps, RefusesBadStepsAndGoesOn) {
  const auto context = Make({.max_sequences = 2, .max_length = 32, .cache_tokens = 48});
  const auto step = [&](std::vector<Extension> extensions, const StepBuffers& buffers = {}) {
    return context->Step(extensions, buffers);
  };
  const std::vector<int32_t> bad = {1, static_cast<int32_t>(vocabulary_), -1};
  std::vector<float> one_logit(1);
  std::vector<int32_t> routing(4096);
  EXPECT_ERROR(step({{0, Ids(3)}, {1, bad}}),
               Cat("token id ", vocabulary_, " (sequence 1, index 1)"));
  EXPECT_ERROR(step({{0, std::span(bad).last(1)}}), "token id -1");
  EXPECT_ERROR(step({{0, Ids(33)}}), "33 tokens is past the context length of 32");
  EXPECT_ERROR(step({{0, {}}}), "no tokens");
  EXPECT_ERROR(step({{2, Ids(1)}}), "no sequence 2");
  EXPECT_ERROR(step({{1, Ids(1)}, {1, Ids(1)}}), "twice");
  EXPECT_ERROR(step({{0, Ids(17)}, {1, Ids(17)}}), "the KV cache is full");
  EXPECT_ERROR(step({{.tokens = Ids(1), .sampling = {.temperature = -1}}}), "temperature is -1");
  EXPECT_ERROR(step({{.tokens = Ids(1), .sampling = {.top_p = 0}}}), "top_p is 0");
  EXPECT_ERROR(step({{0, Ids(1)}}, {.logits = one_logit}), "the buffer for logits");
  EXPECT_ERROR(step({{0, Ids(1)}}, {.recorded_routing = routing}), "not made to record");
  EXPECT_ERROR(context->Truncate(0, 1), "cannot be cut");

  EXPECT_EQ(context->free_tokens(), 48);
  std::vector<float> logits(vocabulary_);
  ASSERT_OK(step({{0, Ids(32)}}, {.logits = logits}));
  EXPECT_LT(RelativeError(logits, fixture_.Part(fixture_.logits, 0, 31, 1)), 1e-4);
  EXPECT_EQ(context->free_tokens(), 16);
}

TEST_P(Steps, RefusesImpossibleContexts) {
  const auto model = fixture_.Load({GetParam()});
  EXPECT_ERROR(Context::Create(model, {.max_length = 1 << 30}), "past the model's context length");
  EXPECT_ERROR(Context::Create(model, {.max_sequences = -1}), "max_sequences is -1");
  EXPECT_ERROR(model->target().Allocate(int64_t{1} << 50, "a test"),
               "1024.00 TiB needed for a test");
}

TEST_P(Steps, AContextOfOneTokenWorks) {
  const auto context = Make({.max_length = 1});
  std::vector<float> logits(vocabulary_);
  const Extension extension{0, Ids(1)};
  ASSERT_OK(context->Step({&extension, 1}, {.logits = logits}));
  EXPECT_LT(RelativeError(logits, fixture_.Part(fixture_.logits, 0, 0, 1)), 1e-4);
  EXPECT_ERROR(context->Step({&extension, 1}, {}), "past the context length of 1");
}

TEST_P(Steps, SamplingFollowsTheSeed) {
  const auto context = Make({.max_length = 64});
  const Sampling sampling{.temperature = 1.5, .top_p = 0.95, .top_k = 40, .seed = 7};
  const std::vector<int32_t> first = Generate(*context, Ids(8), sampling);
  EXPECT_EQ(Generate(*context, Ids(8), sampling), first);
  EXPECT_EQ(Generate(*Make({.max_length = 64, .chunk_tokens = 3}), Ids(8), sampling), first);
  EXPECT_NE(Generate(*context, Ids(8), {.temperature = 1.5, .top_p = 0.95, .top_k = 40, .seed = 8}),
            first);
  EXPECT_EQ(Generate(*context, Ids(8), {.temperature = 1.5, .top_k = 1}),
            Generate(*context, Ids(8), {}));
}

TEST_P(Steps, ContextsShareAModelAcrossThreads) {
  const auto model = fixture_.Load({GetParam(), DType::kF32});
  std::array<std::vector<int32_t>, 3> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::vector<int32_t>& result : results) {
      threads.emplace_back([&] {
        result = Generate(*Must(Context::Create(model, {.max_length = 64})), Ids(8), {});
      });
    }
  }
  for (std::vector<int32_t>& result : results) {
    result.resize(fixture_.greedy.size());
    EXPECT_EQ(result, fixture_.greedy);
  }
}

TEST_P(Steps, ReportsNaNInLogitsAndRouters) {
  Checkpoint poisoned = *fixture_.checkpoint;
  StoredTensor& norm = poisoned.tensors.at("layers.0.ffn_norm");
  const std::vector<float> nans(norm.elements(), std::nanf(""));
  norm.pieces = {{DType::kF32, std::as_bytes(std::span(nans))}};
  fixture_.checkpoint = std::make_shared<Checkpoint>(std::move(poisoned));

  const auto context = Make({.max_length = 64}, DType::kBF16);
  int32_t next = 0;
  const auto step = [&](Logits logits, float temperature) {
    const Extension extension{0, Ids(8), logits, {.temperature = temperature}};
    Must(context->Step({&extension, 1}, {.next_tokens = {&next, 1}}));
    return next;
  };
  EXPECT_EQ(step(Logits::kLast, 0), kTokenNotFinite);
  EXPECT_EQ(step(Logits::kLast, 1), kTokenNotFinite);
  EXPECT_EQ(step(Logits::kNone, 0), kTokenNone);
  EXPECT_EQ(Must(context->NonFiniteRows()), 3 * 8 * context->program().info.moe_layers);
}

MOE_RUN_ON_EACH_DEVICE(Steps);

}  // namespace
}  // namespace moe
