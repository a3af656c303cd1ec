// Under the policy "invariant", a prompt's logits have the same bits however it is run.

#include <cstring>
#include <map>
#include <random>

#include "engine/context.h"
#include "graph/layers/decoder.h"
#include "serialization/hub/random_checkpoint.h"
#include "tests/engine/on_ranks.h"

namespace moe {
namespace {

using test::Must;

constexpr int kBatch = 64;
constexpr int64_t kPromptTokens = 200;  // Several tiles of keys and of queries, on each device.
constexpr int64_t kOddVocabulary = 4099;

std::shared_ptr<const Checkpoint> WithRandomWeights(const DecoderConfig& config) {
  Checkpoint checkpoint = Must(RandomWeights(Must(BuildDecoder(config)), 1));
  checkpoint.metadata["context_length"] = int64_t{256};
  return std::make_shared<Checkpoint>(std::move(checkpoint));
}

// Between them the layers reach every tuned kernel that serves. The second one's experts are wide
// enough for Hopper to gather their rows in one way for a large batch and in another for a small.
std::shared_ptr<const Checkpoint> VariedDecoder(int64_t head_size) {
  const DecoderConfig config{
      .vocabulary = kOddVocabulary,
      .hidden = 136,
      .layers =
          {{{.heads = 4, .kv_heads = 2, .head_size = head_size, .qk_norm = QkNorm::kEachHead},
            {.experts = 16, .top_k = 4, .width = 72, .shared_width = 64, .shared_gate = true}},
           {{.heads = 2, .kv_heads = 2, .head_size = head_size, .qkv_bias = true, .window = 75},
            {.experts = 4, .top_k = 2, .width = 2048}}},
      .residual_scale = 0.7,
      .logit_scale = 0.3};
  return WithRandomWeights(config);
}

// The logits of all the prompt's tokens, by the way in which it was run.
using LogitsByWay = std::map<std::string, std::vector<float>>;

// Runs one prompt in many ways. Every rank takes the same number of steps, among other company.
class PromptRunner {
 public:
  PromptRunner(std::shared_ptr<const Checkpoint> checkpoint, const TargetOptions& options, int rank)
      : context_(Must(
            Context::Create(Must(Model::Load(std::move(checkpoint), Must(Target::Open(options)))),
                            {.max_sequences = kBatch, .chunk_tokens = 512, .chunk_logits = 512}))),
        rank_(rank),
        random_(rank) {
    std::mt19937 same_on_all_ranks(7);
    for (int32_t& id : ids_) id = same_on_all_ranks() % kOddVocabulary;
  }

  std::vector<float> Alone() { return Run({.piece = kPromptTokens}); }

  // So many of the last tokens are also decoded one by one.
  LogitsByWay EveryWay(int64_t decoded = kPromptTokens) {
    LogitsByWay logits;
    logits["alone"] = Alone();
    logits["first of a batch"] = Run({.piece = kPromptTokens, .others = kBatch - 1});
    logits["amid a batch"] = Run({.piece = kPromptTokens, .others = kBatch - 1, .place = 36});
    logits["in odd chunks"] = Run({.piece = 37, .others = 2, .place = 1});
    logits["token by token"] = Run({.piece = 1, .after = kPromptTokens - decoded});
    logits["decoded in a batch"] =
        Run({.piece = 1, .others = kBatch - 1, .place = 36, .others_tokens = 1, .after = 196});
    logits["decoded beside prompts"] = Run({.piece = 1, .others = 2, .place = 2, .after = 188});
    logits["on shared pages"] = Run({.piece = kPromptTokens, .after = 41, .shares = true});
    // A rank with nothing to do still lends its experts.
    if (rank_ == 0) {
      logits["while other ranks idle"] = Alone();
    } else {
      Must(context_->Step({}, {}));
    }
    return logits;
  }

 private:
  struct Way {
    int64_t piece;              // Tokens of the prompt in a step.
    int others = 0;             // Sequences beside it,
    int place = 0;              // of which so many come before it.
    int64_t others_tokens = 7;  // The most that each of them brings to a step.
    int64_t after = 0;          // So many tokens go first, in a step of their own,
    bool shares = false;        // and to another sequence, whose pages the prompt then shares.
  };

  std::vector<float> Run(const Way& way) {
    for (int sequence = 0; sequence < kBatch; ++sequence) Must(context_->Truncate(sequence, 0));
    std::vector<float> logits;
    if (way.after > 0)
      Extend({.place = way.shares ? way.place + 1 : way.place}, 0, way.after, logits);
    if (way.shares) Must(context_->Share(way.place, way.place + 1, way.after));
    for (int64_t first = way.after; first < kPromptTokens; first += way.piece) {
      Extend(way, first, std::min(way.piece, kPromptTokens - first), logits);
    }
    return logits;
  }

  // One step, which appends to `logits`. Each of the others asks for one row.
  void Extend(const Way& way, int64_t first, int64_t count, std::vector<float>& logits) {
    const std::span<const int32_t> ids = ids_;
    const int before = std::min(way.place, way.others);
    std::vector<Extension> extensions;
    for (int other = 0; other < way.others; ++other) {
      const int64_t tokens = 1 + random_() % way.others_tokens;
      extensions.push_back({other < before ? other : other + 1,
                            ids.subspan(random_() % (ids.size() - tokens), tokens)});
    }
    extensions.insert(extensions.begin() + before,
                      {way.place, ids.subspan(first, count), Logits::kAll});
    std::vector<float> all((way.others + count) * kOddVocabulary);
    Must(context_->Step(extensions, {.logits = all}));
    const auto own = all.begin() + before * kOddVocabulary;
    logits.insert(logits.end(), own, own + count * kOddVocabulary);
  }

  std::unique_ptr<Context> context_;
  int rank_;
  std::mt19937 random_;
  std::vector<int32_t> ids_ = std::vector<int32_t>(kPromptTokens);
};

// For each way that does not give the bits of `wanted`, the first token at which it departs.
std::map<std::string, int64_t> Departures(const LogitsByWay& ways,
                                          const std::vector<float>& wanted) {
  std::map<std::string, int64_t> departures;
  for (const auto& [way, logits] : ways) {
    for (int64_t token = 0; token < kPromptTokens; ++token) {
      const auto bits = [&](const std::vector<float>& all) -> const void* {
        return &all.at(token * kOddVocabulary);
      };
      if (std::memcmp(bits(logits), bits(wanted), kOddVocabulary * sizeof(float)) != 0)
        departures.emplace(way, token);
    }
  }
  return departures;
}

class BatchInvariance : public test::OnEachDevice {
 protected:
  static LogitsByWay OnOneRank(DType dtype, const std::string& kernels, int64_t head_size = 64) {
    return PromptRunner(VariedDecoder(head_size), {GetParam(), dtype, kernels}, 0).EveryWay();
  }

  static std::array<LogitsByWay, 2> OnTwoRanks(const TargetOptions& options) {
    const auto checkpoint = VariedDecoder(64);
    std::array<LogitsByWay, 2> logits;
    test::OnEachThreadRank(2, options, [&](int rank, const TargetOptions& own) {
      logits[rank] = PromptRunner(checkpoint, own, rank).EveryWay(/*decoded=*/10);
    });
    return logits;
  }

  static void ExpectSameBits(const LogitsByWay& ways, const std::vector<float>& wanted) {
    EXPECT_EQ(Departures(ways, wanted), (std::map<std::string, int64_t>{}));
  }
};

TEST_P(BatchInvariance, HoldsInF32WithTheUsualLogits) {
  const LogitsByWay ways = OnOneRank(DType::kF32, "invariant");
  ExpectSameBits(ways, ways.at("alone"));
  PromptRunner usual(VariedDecoder(64), {GetParam(), DType::kF32}, 0);
  EXPECT_LT(test::RelativeError(ways.at("alone"), usual.Alone()), 1e-5);
}

TEST_P(BatchInvariance, HoldsInBf16) {
  std::vector<std::string> policies = {"invariant"};
  if (Target::Open({.device = GetParam(), .kernels = "-hopper"}).ok())
    policies.emplace_back("invariant,-hopper");
  for (const std::string& kernels : policies) {
    for (const int64_t head_size : {64, 128}) {
      SCOPED_TRACE(Cat(kernels, ", heads of ", head_size));
      const LogitsByWay ways = OnOneRank(DType::kBF16, kernels, head_size);
      ExpectSameBits(ways, ways.at("alone"));
    }
  }
}

TEST_P(BatchInvariance, HoldsWithLatentAttention) {
  const AttentionConfig attention{.heads = 3,
                                  .kv_heads = 3,
                                  .head_size = 80,
                                  .rotated = 64,
                                  .interleaved = true,
                                  .latent = {.rank = 512, .value_size = 24}};
  const auto checkpoint =
      WithRandomWeights({.vocabulary = kOddVocabulary,
                         .hidden = 32,
                         .layers = {{.attention = attention, .mlp_width = 16}}});
  const LogitsByWay ways =
      PromptRunner(checkpoint, {GetParam(), DType::kBF16, "invariant"}, 0).EveryWay(/*decoded=*/10);
  ExpectSameBits(ways, ways.at("alone"));
}

TEST_P(BatchInvariance, HoldsOnEitherOfTwoRanksUnderAnySchedule) {
  for (const DType dtype : {DType::kBF16, DType::kF32}) {
    std::vector<float> wanted;
    for (const Overlap& overlap : {Overlap{.enabled = false}, Overlap{}, Overlap{.chunks = 2}}) {
      SCOPED_TRACE(Cat(dtype, ", overlap ", overlap.enabled, ", chunks ", overlap.chunks));
      const std::array<LogitsByWay, 2> ranks = OnTwoRanks(
          {.device = GetParam(), .dtype = dtype, .kernels = "invariant", .overlap = overlap});
      if (wanted.empty()) wanted = ranks[0].at("alone");
      for (const LogitsByWay& ways : ranks) ExpectSameBits(ways, wanted);
    }
  }
}

TEST_P(BatchInvariance, RefusesToKeepARanksOwnTokensApart) {
  const Target target = Must(Target::Open({.device = GetParam(), .kernels = "invariant"}));
  Target imagined = target.Imagine(2, {.bytes_per_second = 1e10});
  imagined.planning.overlap = {.chunks = 1, .keep_own = true};
  Sizes bucket;
  bucket[Symbol::kTokens] = 16;
  EXPECT_ERROR(
      imagined.MakePlan(Must(BuildMoeLayer(64, {.experts = 4, .top_k = 2, .width = 32})), bucket),
      "cannot go with the invariant kernels");
}

// So the model and the ways are enough to show a kernel that sums by the size of its batch.
TEST_P(BatchInvariance, IsNotGivenByDefault) {
  const LogitsByWay ways = OnOneRank(DType::kBF16, "auto");
  EXPECT_TRUE(Departures(ways, ways.at("alone")).contains("token by token"));
}

MOE_RUN_ON_EACH_DEVICE(BatchInvariance);

}  // namespace
}  // namespace moe
