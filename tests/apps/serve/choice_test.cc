#include "serve/choice.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "serve/logprobs.h"
#include "tests/support/files.h"

namespace moe::serve {
namespace {

TEST(StopFilter, HoldsBackWhatCouldBecomeAStop) {
  const std::vector<std::string> stops = {"aab", "END"};
  StopFilter filter(stops);
  EXPECT_EQ(filter.Push("xa"), "x");
  EXPECT_EQ(filter.Push("aa"), "a");
  EXPECT_EQ(filter.Push("E"), "aa");
  EXPECT_EQ(filter.Push("N"), "");
  EXPECT_FALSE(filter.stopped());
  EXPECT_EQ(filter.Push("Daab"), "");
  EXPECT_TRUE(filter.stopped());
  EXPECT_EQ(filter.Finish(), "");
}

TEST(FillLogprobs, NormalisesAndRanks) {
  const float logits[] = {std::log(2.F) + 90, NAN, std::log(4.F) + 90, std::log(2.F) + 90,
                          -INFINITY};
  Event event{.token = 3};
  FillLogprobs(logits, 20, event);
  EXPECT_NEAR(event.logprob, std::log(0.25), 1e-4);
  std::vector<int32_t> tokens;
  tokens.reserve(event.likeliest.size());
  for (const Candidate& candidate : event.likeliest) tokens.push_back(candidate.token);
  ASSERT_THAT(tokens, testing::ElementsAre(2, 0, 3, 4));
  EXPECT_NEAR(event.likeliest[0].logprob, std::log(0.5), 1e-4);
  EXPECT_EQ(event.likeliest[3].logprob, -9999);
}

class Choices : public testing::Test {
 protected:
  // A piece for each token of `text` until the choice finishes. The last token comes with `end`.
  std::vector<Piece> Pieces(std::string_view text, End end) {
    Choice choice(request_, tokenizer_, /*continues_text=*/true);
    const Tokens ids = tokenizer_.Encode(text, {.parse_special = true}).value();
    std::vector<Piece> pieces;
    for (size_t i = 0; i < ids.size() && !choice.finished(); ++i) {
      pieces.push_back(
          choice.Push({.token = ids[i], .end = i + 1 < ids.size() ? End::kNone : end}));
    }
    return pieces;
  }

  Tokenizer tokenizer_ =
      Tokenizer::Create(Checkpoint::Open(test::Fixture("models/granitemoe")).value()).value();
  Request request_{.stop = {"e!?"}, .logprobs = 0};
};

TEST_F(Choices, AStopLeaksNeitherAsTextNorAsLogprobs) {
  const std::vector<Piece> pieces = Pieces("x the!?yz", End::kLength);  // x, " the", !, ?
  ASSERT_EQ(pieces.size(), 4);
  EXPECT_EQ(pieces[1].text, " th");
  EXPECT_EQ(pieces[1].logprobs.at(0).offset, 1);
  EXPECT_TRUE(pieces[2].empty());
  EXPECT_TRUE(pieces[3].text.empty() && pieces[3].logprobs.empty());
  EXPECT_EQ(pieces[3].finish_reason, "stop");
}

TEST_F(Choices, WhatWasHeldBackComesAtTheEnd) {
  const Piece cut = Pieces("e!", End::kLength).back();
  EXPECT_EQ(cut.text, "e!");
  EXPECT_EQ(cut.logprobs.size(), 2);
  EXPECT_EQ(cut.finish_reason, "length");
  const Piece ended = Pieces("e<|im_end|>", End::kStop).back();
  EXPECT_EQ(ended.text, "e");
  EXPECT_EQ(ended.logprobs.size(), 1);
  EXPECT_EQ(ended.finish_reason, "stop");
}

TEST_F(Choices, ACharacterOfTwoTokensComesWhole) {
  const std::vector<Piece> pieces = Pieces("éx", End::kLength);
  ASSERT_EQ(pieces.size(), 3);
  EXPECT_TRUE(pieces[0].empty());
  EXPECT_EQ(pieces[1].text, "é");
  EXPECT_THAT(pieces[1].logprobs.at(1).chosen.text, testing::StartsWith("token_id:"));
  EXPECT_EQ(pieces[2].logprobs.at(0).offset, 1);
}

TEST_F(Choices, ReasoningIsKeptFromTheTextItsLogprobsAndItsStops) {
  const test::TempDir dir;
  std::filesystem::copy(test::Fixture("models/gpt_oss"), dir.path());
  std::filesystem::copy(test::Fixture("text/tokenizers/o200k.json"), dir / "tokenizer.json");
  std::filesystem::copy(test::Fixture("text/templates/harmony.jinja"), dir / "chat_template.jinja");
  tokenizer_ = Tokenizer::Create(Checkpoint::Open(dir.path()).value()).value();
  request_.endpoint = Endpoint::kChat;
  Piece whole;
  for (Piece& piece : Pieces("<|channel|>analysis<|message|>the!?<|end|><|start|>assistant"
                             "<|channel|>final<|message|>4<|return|>",
                             End::kStop)) {
    whole.Append(std::move(piece));
  }
  EXPECT_EQ(whole.reasoning, "the!?");
  EXPECT_EQ(whole.text, "4");
  ASSERT_EQ(whole.logprobs.size(), 1);
  EXPECT_EQ(whole.logprobs[0].chosen.text, "4");
}

}  // namespace
}  // namespace moe::serve
