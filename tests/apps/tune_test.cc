#include <fstream>
#include <map>
#include <set>

#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;

class TuneCommand : public CommandTest {
 protected:
  Words OnCpu(Words words, const std::string& cache = "kept") const {
    words.insert(words.begin() + 1, model_);
    words.insert(words.end(), {"--device", "cpu", "--threads", "1", "--cache", cache});
    return words;
  }
};

// Which kernel wins is up to the machine. Whichever does, the next process must plan with it.
TEST_F(TuneCommand, TheNextProcessPlansWithWhatWasChosen) {
  const Json report = JsonOutput(OnCpu({"tune", "--batch", "3", "--chunk", "16", "--json"}));
  EXPECT_TRUE(std::filesystem::exists(folder_ / report["cache"].get<std::string>()));
  std::set<int64_t> rows;
  std::map<Json, Json> chosen;
  for (const Json& problem : report["problems"]) {
    EXPECT_LE(problem["chosen"]["us"], problem["default"]["us"]);
    EXPECT_EQ(problem["stored"], problem["chosen"] != problem["default"]);
    if (problem["op"] == "linear") rows.insert(problem["shapes"][0][0].get<int64_t>());
    if (problem["op"] == "grouped_gemm") chosen[problem["shapes"][0]] = problem["chosen"]["kernel"];
  }
  EXPECT_THAT(rows, ElementsAre(1, 2, 3, 4, 8, 16));

  int compared = 0;
  for (const char* tokens : {"1", "4", "16"}) {
    const Json plan = JsonOutput(OnCpu({"plan", "--tokens", tokens, "--json"}));
    for (const Json& step : plan["steps"]) {
      if (step["op"] != "grouped_gemm") continue;
      const std::string tile = step["tile"];
      EXPECT_EQ(step["variant"].get<std::string>() + (tile.empty() ? "" : "/" + tile),
                chosen.at(step["inputs"][0]["shape"]).get<std::string>());
      ++compared;
    }
  }
  EXPECT_GE(compared, 3);
}

TEST_F(TuneCommand, PrintsATableOfATrainingStep) {
  const std::string table = Output(OnCpu({"tune", "--train", "--batch", "2", "--length", "7"}));
  EXPECT_THAT(table, ContainsRegex("\nop +shapes +default +us +chosen +us +saves\n"));
  EXPECT_THAT(table, ContainsRegex("\nlinear +\\[14,[0-9]+\\] [^ ]+ +highway +[0-9.]+"));
  EXPECT_THAT(table,
              ContainsRegex("\ntimed [0-9]+ problems and stored [0-9]+ choices? in .*kept/"));
}

TEST_F(TuneCommand, NamesWhatIsWrong) {
  ExpectFailure(Engine(OnCpu({"tune"}, "off")), "no cache");
  std::ofstream(folder_ / "file") << "in the way";
  ExpectFailure(Engine(OnCpu({"tune"}, "file/cache")), "file/cache");
  ExpectFailure(Engine(OnCpu({"tune", "--kernels", "invariant"})), "nothing to tune");
  ExpectFailure(Engine(OnCpu({"tune", "--length", "1000000"})), "the length is 1000000");
  ExpectFailure(Engine(OnCpu({"tune", "--ranks", "2"})), "one rank");
  ExpectFailure(Engine(OnCpu({"tune", "--recompute"})), "--train", 2);
}

}  // namespace
}  // namespace moe::test
