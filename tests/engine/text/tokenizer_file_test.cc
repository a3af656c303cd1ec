#include "absl/strings/str_replace.h"
#include "engine/text/tokenizer.h"
#include "tests/engine/text/fixtures.h"

namespace moe::test {
namespace {

StatusOr<Tokenizer> LoadWith(const char* pointer, const Json& value) {
  Json file = Json::parse(TokenizerFile("qwen"));
  file[Json::json_pointer(pointer)] = value;
  return Tokenizer::FromJson(file.dump());
}

constexpr const char* kPattern = "/pre_tokenizer/pretokenizers/0/pattern/Regex";

TEST(TokenizerFile, RefusesOtherComponentsByName) {
  struct Case {
    const char* pointer;
    Json value;
    const char* message;
  };
  const std::vector<Case> cases = {
      {"/model/type", "Unigram", "model: 'Unigram'"},
      {"/model/dropout", 0.1, "'dropout'"},
      {"/model/end_of_word_suffix", "</w>", "'end_of_word_suffix'"},
      {"/normalizer/type", "Lowercase", "normalizer: 'Lowercase'"},
      {"/pre_tokenizer/type", "Whitespace", "pre_tokenizer: 'Whitespace'"},
      {"/post_processor/type", "BertProcessing", "post_processor: 'BertProcessing'"},
      {"/decoder/type", "WordPiece", "decoder: 'WordPiece'"},
      {kPattern, R"(\p{N}{1,3}+)", "'}+'"},
      {kPattern, "[a-z&&[^x]]", "'&&'"},
      {kPattern, R"(\h+)", "h' is not supported"},
  };
  for (const auto& [pointer, value, message] : cases) {
    const StatusOr<Tokenizer> result = LoadWith(pointer, value);
    EXPECT_TRUE(absl::IsUnimplemented(result.status())) << result.status();
    EXPECT_ERROR(result, message);
  }
}

TEST(TokenizerFile, SaysWhatIsWrong) {
  EXPECT_ERROR(Tokenizer::FromJson(""), "not valid JSON");
  EXPECT_ERROR(Tokenizer::FromJson("[]"), "model: must be an object");
  EXPECT_ERROR(Tokenizer::FromJson(Repeat("[", 100'000)), "nests deeper");
  EXPECT_ERROR(LoadWith("/model/vocab/a", int64_t{1} << 40), "the id of 'a'");
  EXPECT_ERROR(LoadWith("/model/vocab/a", -1), "found -1");
  EXPECT_ERROR(LoadWith("/model/vocab/a", 0), "share the id 0");
  EXPECT_ERROR(LoadWith("/model/merges/2", "a b c"), "merge 2 must be two tokens");
  EXPECT_ERROR(LoadWith("/model/merges/2", "q q"), "needs the token 'qq'");
  EXPECT_ERROR(LoadWith("/added_tokens/0/content", Repeat("x", 257)), "longer than 256 bytes");
  EXPECT_ERROR(LoadWith(kPattern, "(a"), "cannot read the pattern");
}

TEST(TokenizerFile, BoundsTheWorkOfItsSteps) {
  const auto doublings = [](size_t count) {
    const Json step = {{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
    return Json{{"type", "Sequence"}, {"normalizers", Json::array_t(count, step)}};
  };
  EXPECT_ERROR(LoadWith("/normalizer", doublings(5)), "more than 16 times as long");
  EXPECT_ERROR(LoadWith("/normalizer", doublings(33)), "more than 32 steps");

  const Tokenizer exponential = Must(LoadWith(kPattern, R"((a|aa)+\d)"));
  EXPECT_ERROR(exponential.Encode(Repeat("a", 100)), "pattern fails on this text");
  EXPECT_OK(exponential.Encode("a1"));
}

TEST(TokenizerFile, ReadsAByteOrderMarkAndCrLf) {
  const std::string lines = Json::parse(TokenizerFile("qwen")).dump(1);
  const Tokenizer tokenizer =
      Must(Tokenizer::FromJson("\uFEFF" + absl::StrReplaceAll(lines, {{"\n", "\r\n"}})));
  EXPECT_EQ(Must(tokenizer.Encode("the user\n")), Must(Load("qwen").Encode("the user\n")));
}

TEST(TokenizerFile, NumbersAddedTokensInOrderWhateverItSays) {
  EXPECT_EQ(Must(LoadWith("/added_tokens/3/id", 9000)).Find("<think>"),
            Load("qwen").Find("<think>"));
}

// Every place in the file but the inside of the two long tables.
void ListPlaces(const Json& node, const Json::json_pointer& place,
                std::vector<Json::json_pointer>& places) {
  places.push_back(place);
  if (!node.is_structured() || node.size() > 100) return;
  for (const auto& item : node.items()) ListPlaces(item.value(), place / item.key(), places);
}

TEST(TokenizerFile, SurvivesAValueOfAnyTypeAnywhere) {
  const Json oddities = Json::parse(R"([null, -1, 1e300, "", [[]], {"type": 1}])");
  for (const char* name : {"legacy", "llama3"}) {
    Json file = Json::parse(TokenizerFile(name));
    file["model"]["merges"] = Json::array({file["model"]["merges"][0]});
    std::vector<Json::json_pointer> places;
    ListPlaces(file, Json::json_pointer(), places);
    for (const Json::json_pointer& place : places) {
      const Json original = file[place];
      for (const Json& oddity : oddities) {
        file[place] = oddity;
        const StatusOr<Tokenizer> tokenizer = Tokenizer::FromJson(file.dump());
        EXPECT_EQ(tokenizer.status().message().find('\n'), std::string::npos);
        if (!tokenizer.ok()) continue;
        const Ids ids = Must(tokenizer->Encode("<s> a ʘ", {.add_special = true}));
        EXPECT_THAT(Decode(*tokenizer, ids), ::testing::HasSubstr("a")) << place.to_string();
      }
      file[place] = original;
    }
  }
}

}  // namespace
}  // namespace moe::test
