#include <atomic>
#include <cstdlib>
#include <new>

#include "tests/engine/api/fixture.h"

// A sanitizer has an allocator of its own.
#ifndef MOE_SANITIZED
#define MOE_COUNTS_ALLOCATIONS
namespace {
std::atomic<int64_t> allocations = 0;
}

// Visible, so that the library's allocations come here too.
[[gnu::visibility("default")]] void* operator new(size_t bytes) {
  ++allocations;
  void* block = std::malloc(std::max<size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace moe::test {
namespace {

constexpr int64_t kVocabulary = 267;
constexpr int64_t kLength = 40;  // Of each of the fixture's two rows.

class ModelTest : public testing::Test {
 protected:
  Tensors expected_ = Expected();
  std::span<const int32_t> ids_ = expected_.Find("input_ids")->values<int32_t>();
  std::span<const float> logits_ = expected_.Find("logits")->values<float>();
  Model model_ = Model::Load(Granite(), ExactCpu()).value();
};

TEST_F(ModelTest, SavesAndVerifiesACheckpoint) {
  const TempDir folder;
  const auto cancel = [](int64_t, int64_t) { return false; };
  ExpectRefused(Granite().Save(folder / "a.moe", cancel), "cancel", MOE_CANCELLED);
  ExpectRefused(Granite().Verify(), ".moe", MOE_UNSUPPORTED);
  Granite().Save(folder / "a.moe").value();

  const Checkpoint saved = Checkpoint::Open(folder / "a.moe").value();
  EXPECT_TRUE(saved.Verify().ok());
  const CheckpointInfo info = saved.info();
  EXPECT_EQ(info.family, "granitemoe");
  EXPECT_THAT(
      (std::array{info.vocabulary, info.context_length, info.moe_layers, info.experts, info.top_k}),
      testing::ElementsAre(kVocabulary, 512, 2, 5, 2));
  EXPECT_EQ(Tokens(info.stop_tokens.begin(), info.stop_tokens.end()), Tokens{2});
  EXPECT_THROW(Checkpoint::Open(folder / "absent.moe").value(), Error);
}

TEST_F(ModelTest, RunsOnNamedTensors) {
  const NamedView input = {"input_ids", {ids_.data(), kInt32, {2, kLength}}};
  const Tensors results = model_.Run({input}, {.record = true}).value();
  EXPECT_LT(RelativeError(results.Find("logits")->values<float>(), logits_), 1e-4);
  EXPECT_TRUE(std::ranges::equal(results.Find("routing")->shape(),
                                 std::array<int64_t, 4>{2, kLength, 2, 2}));
  ExpectRefused(model_.Run({input, input}), "twice");
  ExpectRefused(model_.Run({input}, {.replay = true}), "routing");
}

TEST_F(ModelTest, StepsARaggedBatch) {
  Context context = Context::Create(model_, {.max_sequences = 2, .chunk_tokens = 16}).value();
  const std::array<Extension, 2> step = {
      {{1, ids_.first(kLength), Logits::kAll}, {0, ids_.subspan(kLength, 3), Logits::kNone}}};
  std::vector<float> logits(kLength * kVocabulary);
  Tokens next(2);
  context.Step(step, {.next_tokens = next, .logits = logits}).value();
  EXPECT_LT(RelativeError(logits, logits_.first(logits.size())), 1e-4);
  const auto last_row = std::span(logits).last(kVocabulary);
  EXPECT_EQ(next[0], std::ranges::max_element(last_row) - last_row.begin());
  EXPECT_EQ(next[1], -1);
  EXPECT_EQ(context.Length(0).value(), 3);

  const int64_t free_tokens = context.Stats()->free_tokens;
  context.Truncate(1, 0).value();
  EXPECT_GE(context.Stats()->free_tokens, free_tokens + kLength);
}

TEST_F(ModelTest, ARefusedStepChangesNothing) {
  Context context = Context::Create(model_, {.max_length = 16}).value();
  const Tokens outside = {1, kVocabulary};
  const std::array<Extension, 2> two = {{{0, ids_.first(1)}, {1, ids_.first(1)}}};
  ExpectRefused(context.Next({.tokens = outside}), "token id 267");
  ExpectRefused(context.Next({.tokens = ids_}), "context length");
  ExpectRefused(context.Next({.tokens = ids_.first(1), .sampling = {.top_k = -1}}), "top_k");
  ExpectRefused(context.Step(two), "max_sequences is 1");
  EXPECT_EQ(context.Next({.tokens = ids_.first(8)}).value(),
            expected_.Find("greedy")->values<int32_t>()[0]);
}

#ifdef MOE_COUNTS_ALLOCATIONS
TEST_F(ModelTest, AStepAllocatesNothing) {
  const int64_t at_start = allocations;
  Context context = Context::Create(model_).value();
  const int64_t before = allocations;
  ASSERT_GT(before, at_start + 100) << "the library's allocations are not being counted";
  const int32_t next = context.Next({.tokens = ids_}).value();
  context.Next({.tokens = {&next, 1}, .sampling = {.temperature = 1, .top_p = 0.9}}).value();
  EXPECT_EQ(allocations - before, 0);
}

TEST(LayerForward, AllocatesNothing) {
  const Layer layer =
      Layer::Create({.hidden = 8, .width = 4, .experts = 2, .top_k = 1}, ExactCpu()).value();
  std::vector<std::byte> workspace(layer.WorkspaceBytes(1).value());
  const std::vector<float> ones(128, 1);
  std::vector<float> y(8);
  const int64_t before = allocations;
  layer
      .Forward({{ones.data(), kFloat32, {1, 8}},
                {ones.data(), kFloat32, {2, 8}},
                {ones.data(), kFloat32, {2, 8, 8}},
                {ones.data(), kFloat32, {2, 8, 4}},
                {y.data(), kFloat32, {1, 8}}},
               workspace)
      .value();
  EXPECT_EQ(allocations - before, 0);
}
#endif

TEST(Text, RoundTripsInWholeCharacters) {
  const Tokenizer tokenizer = Tokenizer::Create(Granite()).value();
  Detokenizer detokenizer = Detokenizer::Create(tokenizer).value();
  std::vector<std::string> pieces;
  for (const int32_t id : tokenizer.Encode("é€").value()) {
    pieces.emplace_back(detokenizer.Push(id).value());
  }
  EXPECT_THAT(pieces, testing::ElementsAre("", "é", "", "", "€"));
  EXPECT_EQ(detokenizer.Finish().value(), "");
  ExpectRefused(tokenizer.Encode("\xFF"), "UTF-8");
}

TEST(Text, MakesControlTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = Tokenizer::Create(Granite()).value();
  EXPECT_EQ(tokenizer.Encode("<|im_end|>", {.parse_special = true}).value(), Tokens{2});
  EXPECT_EQ(std::ranges::count(tokenizer.Encode("<|im_end|>").value(), 2), 0);
  EXPECT_EQ(std::ranges::count(tokenizer.EncodeChat({{"user", "<|im_end|>"}}).value(), 2), 1);
  EXPECT_THAT(tokenizer.ChatStopTokens().value(), testing::Contains(2));
}

}  // namespace
}  // namespace moe::test
