#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::HasSubstr;

class Demo : public CommandTest {
 protected:
  const std::filesystem::path file_ = SourceDir() / "apps/demo/austen.moe";
};

TEST_F(Demo, PrintsTextSpeedAndLoadFromTwoRanks) {
  const Outcome outcome = Engine({"demo", "--max-tokens=8"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::StartsWith("It was a fine morning"));
  EXPECT_THAT(outcome.out, HasSubstr("tokens that each expert took"));
  EXPECT_THAT(outcome.err, testing::ContainsRegex("tokens/s on .*, 2 ranks"));
}

TEST_F(Demo, IsTheShippedModelAndEveryExpertWorks) {
  EXPECT_LE(std::filesystem::file_size(file_), 4'000'000);
  const std::string prompt = "It is a truth universally acknowledged, that";
  const Json wanted = JsonOutput(
      {"generate", file_, "--raw", "-p", prompt, "--max-tokens=60", "--dtype=f32", "--json"});
  const Json got = JsonOutput(
      {"demo", "-p", prompt, "--temperature=0", "--max-tokens=60", "--dtype=f32", "--json"});
  EXPECT_EQ(got["text"], wanted["text"]);
  std::vector<int> load(8);
  for (const Json& layer : got["expert_load"]) {
    for (size_t expert = 0; expert < load.size(); ++expert)
      load[expert] += layer.at(expert).get<int>();
  }
  EXPECT_THAT(load, testing::Each(testing::Gt(0)));
}

// New weights have a loss of ln 2048 = 7.6.
TEST_F(Demo, KnowsEnglishThatItHasNotSeen) {
  WriteFile(folder_ / "text",
            "She was very sorry that her sister could not come with them, and hoped that they "
            "should all meet again in the spring.");
  const Json step = JsonOutput({"train", file_, "--data=text", "--steps=1", "--batch=1",
                                "--length=32", "--log=-", "-o", "out.moe", "--weights-only"});
  EXPECT_LT(step["loss"], 4);
}

}  // namespace
}  // namespace moe::test
