#include "tests/apps/command.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";
constexpr const char* kDefaultCache = ".cache/huggingface/hub";

class Hub : public CommandTest {
 protected:
  // Puts the fixture in a cache as acme/tiny, and returns its snapshot.
  fs::path Cache(const std::string& cache, const std::string& revision = "main") const {
    const fs::path entry = folder_ / cache / "models--acme--tiny";
    fs::create_directories(entry / "refs");
    fs::create_directories(entry / "snapshots");
    WriteFile(entry / "refs" / revision, kCommit);
    fs::copy(model_, entry / "snapshots" / kCommit);
    return entry / "snapshots" / kCommit;
  }

  void InstallClient(const std::string& script) const {
    fs::create_directory(folder_ / "bin");
    WriteFile(folder_ / "bin/hf", "#!/bin/sh\nPATH=/usr/bin:/bin\necho \"$@\" >>calls\n" + script);
    fs::permissions(folder_ / "bin/hf", fs::perms::owner_all);
  }

  // A client that copies the named files from `source` into the default cache, and chatters.
  void InstallClientOf(const std::string& source) const {
    InstallClient("source='" + source + "' commit=" + kCommit + " entry=" + kDefaultCache + R"(
entry=$entry/models--acme--tiny
mkdir -p $entry/refs $entry/snapshots/$commit
printf $commit >$entry/refs/main
for name; do
  if [ -f "$source/$name" ]; then cp -f "$source/$name" $entry/snapshots/$commit; fi
done
echo chatter; echo progress >&2
)");
  }

  Json FamilyOf(const std::string& name, const Words& environment = {}) const {
    return JsonOutput({"inspect", name, "--json"}, {.environment = environment})["family"];
  }
};

TEST_F(Hub, FindsTheCacheWhereTheHubsToolsKeepIt) {
  const std::string root = folder_.path();
  Cache("a");
  Cache("b/hub");
  Cache("c/huggingface/hub");
  EXPECT_EQ(FamilyOf("acme/tiny", {"HF_HUB_CACHE=" + root + "/a", "HF_HOME=/none"}), "granitemoe");
  EXPECT_EQ(FamilyOf("acme/tiny", {"HF_HOME=~/b", "XDG_CACHE_HOME=/none"}), "granitemoe");
  EXPECT_EQ(FamilyOf("acme/tiny", {"XDG_CACHE_HOME=" + root + "/c"}), "granitemoe");
  ExpectFailure(Engine({"inspect", "acme/tiny"}), "pip install huggingface_hub");
  Cache(kDefaultCache);
  EXPECT_EQ(FamilyOf("acme/tiny"), "granitemoe");
}

TEST_F(Hub, FollowsARevision) {
  Cache(kDefaultCache, "v2");
  InstallClient(R"(printf '\033[1;31mError:\033[0m no such revision\nTry again.\n' >&2; exit 1)");
  EXPECT_EQ(FamilyOf("acme/tiny@v2"), "granitemoe");
  EXPECT_EQ(FamilyOf(std::string("acme/tiny@") + kCommit), "granitemoe");
  ExpectFailure(Engine({"inspect", "acme/tiny@v3"}), "hub: Error: no such revision");
  EXPECT_THAT(ReadFile(folder_ / "calls"), testing::HasSubstr("--revision v3"));
}

TEST_F(Hub, CountsAPartialSnapshotAsAbsent) {
  InstallClientOf(model_);
  const fs::path snapshot = Cache(kDefaultCache);
  for (const char* file : {"model.safetensors", "tokenizer.json"}) {
    fs::remove(snapshot / file);
    ExpectFailure(Engine({"inspect", "acme/tiny"}, {.environment = {"HF_HUB_OFFLINE=1"}}),
                  "HF_HUB_OFFLINE");
    EXPECT_FALSE(fs::remove(folder_ / "calls"));
    EXPECT_EQ(FamilyOf("acme/tiny"), "granitemoe");
    EXPECT_TRUE(fs::remove(folder_ / "calls"));
  }
}

TEST_F(Hub, FetchesTheShardsOfTheIndexAndNothingElse) {
  InstallClientOf(Fixture("models/qwen3_moe"));
  EXPECT_EQ(FamilyOf("acme/tiny"), "qwen3_moe");
  const std::string calls = ReadFile(folder_ / "calls");
  EXPECT_THAT(calls, testing::HasSubstr("model-00003-of-00003.safetensors"));
  EXPECT_THAT(calls, testing::Not(testing::ContainsRegex("expected|\\*")));
}

TEST_F(Hub, RefusesAnUnknownFamilyBeforeFetchingItsWeights) {
  InstallClientOf(Patched("other", "config.json", {{"model_type", "gpt2"}}));
  ExpectFailure(Engine({"inspect", "acme/tiny"}), "gpt2");
  EXPECT_EQ(std::ranges::count(ReadFile(folder_ / "calls"), '\n'), 1);
}

TEST_F(Hub, AMistypedPathNeverReachesTheClient) {
  InstallClient("exit 1");
  for (const char* path : {"tiny", "tiny.moe", "acme/tiny.moe", "./tiny", "/acme/tiny", "a/b/c",
                           "bin/tiny", "acme/tiny@../x", "acme/two words"}) {
    ExpectFailure(Engine({"inspect", path}), "no such file or folder");
  }
  EXPECT_FALSE(fs::exists(folder_ / "calls"));
}

}  // namespace
}  // namespace moe::test
