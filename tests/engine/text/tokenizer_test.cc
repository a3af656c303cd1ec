#include "engine/text/tokenizer.h"

#include <thread>

#include "engine/text/bounds.h"
#include "engine/text/utf8.h"
#include "tests/engine/text/fixtures.h"

namespace moe::test {
namespace {

class EachTokenizer : public ::testing::TestWithParam<std::string> {
 protected:
  const Tokenizer tokenizer_ = Load(GetParam());
  const Json& expected_ = Expected().at("tokenizers").at(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Text, EachTokenizer, ::testing::ValuesIn(NamesOf("tokenizers")),
                         NameOfCase);

TEST_P(EachTokenizer, EncodesAsTheLibraryDoes) {
  EXPECT_EQ(tokenizer_.size(), expected_["size"].get<int>());
  for (size_t i = 0; i < Expected()["texts"].size(); ++i) {
    const std::string text = Expected()["texts"][i];
    SCOPED_TRACE(text);
    EXPECT_EQ(Must(tokenizer_.Encode(text)), expected_["cases"][i]["plain"].get<Ids>());
    EXPECT_EQ(Must(tokenizer_.Encode(text, {.parse_special = true, .add_special = true})),
              expected_["cases"][i]["special"].get<Ids>());
  }
}

TEST_P(EachTokenizer, StreamsWhatTheLibraryDecodesInWholeCharacters) {
  Detokenizer stream(tokenizer_);
  const auto check = [&](const Ids& ids, const std::string& expected) {
    std::string text;
    for (const int32_t id : ids) {
      const std::string piece = stream.Push(id);
      EXPECT_OK(text::CheckUtf8(piece));
      text += piece;
    }
    EXPECT_EQ(text + stream.Finish(), expected);
  };
  for (const Json& item : expected_["cases"]) check(item["special"], item["decoded"]);
  for (const Json& item : expected_["decodes"]) check(item["ids"], item["decoded"]);
}

// A quadratic step would take these past the test's time limit.
TEST(Tokenizer, TakesLongRuns) {
  for (const char* name : {"qwen", "neox", "legacy"}) {
    const Tokenizer tokenizer = Load(name);
    for (const char* unit : {"a", " ", "7", "\n", "专", "<|im_en", "\u0323"}) {
      const std::string text = Repeat(unit, 300'000);
      EXPECT_TRUE(Decode(tokenizer, Must(tokenizer.Encode(text))) == text) << name << ": " << unit;
    }
  }
}

TEST(Tokenizer, OrdersALongRunOfMarks) {
  const Tokenizer tokenizer = Load("qwen");
  const Ids ids = Must(tokenizer.Encode("q" + Repeat("\u0307\u0323", 300'000)));
  EXPECT_TRUE(Decode(tokenizer, ids) ==
              "q" + Repeat("\u0323", 300'000) + Repeat("\u0307", 300'000));
}

TEST(Tokenizer, NamesTheOffsetOfInvalidUtf8) {
  const Tokenizer tokenizer = Load("granite");
  for (const char* bad : {"\x80", "\xC0\xAF", "\xE4\xB8", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_ERROR(tokenizer.Encode(Cat("aé", bad)), "invalid UTF-8 at byte 3");
  }
}

TEST(Tokenizer, RefusesATextPastTheLimit) {
  EXPECT_ERROR(Load("granite").Encode(std::string(text::kMaxTextBytes + 1, 'a')), "64.00 MiB");
}

TEST(Tokenizer, FindsTokensOfBothKinds) {
  const Tokenizer tokenizer = Load("qwen");
  EXPECT_EQ(tokenizer.Find("<tool_call>"), tokenizer.size() - 1);
  EXPECT_EQ(tokenizer.Find("Ġthe"), Must(tokenizer.Encode(" the")).at(0));
  EXPECT_EQ(tokenizer.Find("absent"), std::nullopt);
}

TEST(Tokenizer, ServesManyThreads) {
  const Tokenizer tokenizer = Load("llama3");
  const std::string text = Repeat(ReadFile(Fixture("text/corpus.txt")), 20);
  std::vector<Ids> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Ids& ids : results) threads.emplace_back([&] { ids = Must(tokenizer.Encode(text)); });
  }
  EXPECT_THAT(results, ::testing::Each(Must(tokenizer.Encode(text))));
}

TEST(Detokenizer, HoldsBackOnlyAnUnfinishedCharacter) {
  const Tokenizer tokenizer = Load("granite");
  const Ids ids = Must(tokenizer.Encode("aʘ"));
  ASSERT_EQ(ids.size(), 3);
  Detokenizer stream(tokenizer);
  EXPECT_EQ(stream.Push(ids[0]), "a");
  EXPECT_EQ(stream.Push(ids[1]), "");
  EXPECT_EQ(stream.Push(ids[2]), "ʘ");
  EXPECT_EQ(stream.Push(ids[1]), "");
  EXPECT_EQ(stream.Finish(), "\uFFFD");
}

TEST(Detokenizer, KeepsTheLeadingSpaceOfAContinuation) {
  for (const char* name : {"legacy", "first", "always"}) {
    const Tokenizer tokenizer = Load(name);
    const Ids ids = Must(tokenizer.Encode("the user"));
    EXPECT_EQ(Decode(tokenizer, ids), "the user");
    EXPECT_EQ(Decode(tokenizer, ids, /*continues=*/true), " the user");
  }
}

TEST(Detokenizer, GivesNoTextForIdsOutOfRange) {
  const Tokenizer tokenizer = Load("granite");
  EXPECT_EQ(Decode(tokenizer, {-1, tokenizer.size(), *tokenizer.Find("a"), INT32_MAX}), "a");
}

}  // namespace
}  // namespace moe::test
