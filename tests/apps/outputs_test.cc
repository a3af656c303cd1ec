// What `run` and `import` check of the files that they read and write.

#include "engine/experimental/tools.h"
#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::HasSubstr;

class Outputs : public CommandTest {
 protected:
  Outputs() {
    const int32_t id = 5;
    experimental::WriteSafetensors(folder_ / "in", {{"input_ids", {&id, kInt32, {1, 1}}}}).value();
  }

  void Replace(const std::string& file, std::string_view bytes) const {
    std::filesystem::remove(folder_ / file);  // It may be read-only.
    WriteFile(folder_ / file, bytes);
  }

  const std::string copy_ = Patched("copy", "config.json", Json::object());
};

TEST_F(Outputs, NeverReplaceAnInput) {
  Output({"import", copy_, "-o", "m.moe"});
  std::filesystem::create_directory_symlink(copy_, folder_ / "link");
  const std::vector<Words> commands = {{"run", "m.moe", "-i", "in", "-o", "./m.moe"},
                                       {"run", "m.moe", "-i", "in", "-o", "in"},
                                       {"run", "m.moe", "-i", "in", "-o", "out", "--trace", "in"},
                                       {"run", copy_, "-i", "in", "-o", "link/tokenizer.json"},
                                       {"generate", "m.moe", "-p", "a", "--trace", "m.moe"},
                                       {"import", copy_, "-o", "copy/model.safetensors"},
                                       {"import", copy_, "-o", "copy/config.json"}};
  for (const Words& command : commands) {
    const std::string before = ReadFile(folder_ / command.back());
    ExpectFailure(Engine(command), "would overwrite");
    EXPECT_EQ(ReadFile(folder_ / command.back()), before);
  }
  EXPECT_EQ(Engine({"import", "m.moe", "-o", "m.moe"}).status, 0);
  EXPECT_EQ(Engine({"import", copy_, "-o", "copy/m.moe"}).status, 0);
}

TEST_F(Outputs, AreCheckedBeforeTheWork) {
  ExpectFailure(Engine({"run", model_, "-i", "absent", "-o", "no/out"}), "cannot write --output");
  ExpectFailure(Engine({"run", model_, "-i", "absent", "-o", "copy"}), "is a folder");
  ExpectFailure(Engine({"bench", "overlap", "--hidden=32", "--width=32", "--experts=8", "--top-k=2",
                        "--tokens=8", "--link-speed=50", "--trace=no/trace"}),
                "cannot write --trace");
  ExpectFailure(Engine({"run", model_, "-i", "in", "-o", "-"}), "'-'", 2);
  ExpectFailure(Engine({"import", model_, "-o", "-"}), "'-'", 2);
}

TEST_F(Outputs, ImportRefusesADamagedTokenizer) {
  for (const std::string name : {"tokenizer.json", "tokenizer_config.json"}) {
    const std::string whole = ReadFile(folder_ / "copy" / name);
    Replace("copy/" + name, whole.substr(0, whole.size() / 2));
    ExpectFailure(Engine({"import", copy_, "-o", "m.moe"}), name + ": not valid JSON");
    Replace("copy/" + name, "version https://git-lfs.github.com/spec/v1\n");
    const std::string pointer = name + ": not valid JSON: it is a Git LFS pointer";
    ExpectFailure(Engine({"import", copy_, "-o", "m.moe"}), pointer);
    ExpectFailure(Engine({"generate", copy_, "-p", "a"}), pointer);
    Replace("copy/" + name, whole);
  }
  EXPECT_FALSE(std::filesystem::exists(folder_ / "m.moe"));
}

TEST_F(Outputs, ImportTakesInfinityAndWarnsOfAnUnsupportedTokenizer) {
  const std::string config = ReadFile(folder_ / "copy/tokenizer_config.json");
  Replace("copy/tokenizer_config.json", R"({"longest": Infinity,)" + config.substr(1));
  Output({"import", copy_, "-o", "m.moe"});
  EXPECT_EQ(Engine({"generate", "m.moe", "-p", "a", "--max-tokens=1"}).status, 0);

  Patched("copy", "tokenizer.json", {{"model", {{"type", "Unigram"}}}});
  const Outcome outcome = Engine({"import", copy_, "-o", "m.moe"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("warning: tokenizer.json: model: 'Unigram'"));
}

TEST_F(Outputs, LogitsThatAreNotFiniteFailTextAndWarnInRun) {
  // All ones is a NaN in every type of weight.
  std::string weights = ReadFile(folder_ / "copy/model.safetensors");
  std::fill(weights.begin() + std::ssize(weights) / 2, weights.end(), '\xFF');
  Replace("copy/model.safetensors", weights);
  ExpectFailure(Engine({"generate", copy_, "-p", "a"}), "the logits are not finite");
  ExpectFailure(Engine({"chat", copy_, "--temperature=1"}, {.input = "a\n"}), "inspect --verify");

  const Outcome run = Engine({"run", copy_, "-i", "in", "-o", "out"});
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.err, HasSubstr("warning: 267 of the 267 logits are not finite"));
  EXPECT_TRUE(std::filesystem::exists(folder_ / "out"));
}

TEST_F(Outputs, RunTakesABoolMaskOfOnes) {
  const auto run = [&](char flag) {
    const std::string header = R"({"input_ids":{"dtype":"I32","shape":[2],"data_offsets":[0,8]},
        "attention_mask":{"dtype":"BOOL","shape":[2],"data_offsets":[8,10]}})";
    std::string length(8, '\0');
    length[0] = static_cast<char>(header.size());
    Replace("in", length + header + std::string(8, '\0') + '\1' + flag);
    return Engine({"run", model_, "-i", "in", "-o", "out"});
  };
  EXPECT_EQ(run(1).status, 0);
  ExpectFailure(run(0), "not all ones");
}

}  // namespace
}  // namespace moe::test
