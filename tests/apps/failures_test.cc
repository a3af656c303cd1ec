#include <fcntl.h>
#include <unistd.h>

#include "engine/experimental/tools.h"
#include "tests/apps/command.h"

namespace moe::test {
namespace {

class Failures : public CommandTest {
 protected:
  std::string Imported() const {
    Output({"import", model_, "-o", "model.moe"});
    return ReadFile(folder_ / "model.moe");
  }
  Outcome GenerateFrom(const std::string& bytes) const {
    WriteFile(folder_ / "bad.moe", bytes);
    return Engine({"generate", "bad.moe", "--prompt", "a"});
  }
};

TEST_F(Failures, TruncatedFile) {
  const std::string whole = Imported();
  for (const size_t kept : {size_t{0}, size_t{10}, size_t{200}, whole.size() - 1}) {
    ExpectFailure(GenerateFrom(whole.substr(0, kept)), "bad.moe");
  }
}

TEST_F(Failures, CorruptFile) {
  const std::string whole = Imported();
  std::string bytes = whole;
  bytes[300] ^= 1;
  ExpectFailure(GenerateFrom(bytes), "checksum");
  bytes = whole;
  for (size_t i = whole.size() / 2; i < whole.size() / 2 + 8192; ++i) bytes[i] ^= 1;
  WriteFile(folder_ / "bad.moe", bytes);
  ExpectFailure(Engine({"inspect", "bad.moe", "--verify"}), "hash");
}

TEST_F(Failures, TrainingADamagedModel) {
  std::string bytes = ReadFile(SourceDir() / "apps/demo/austen.moe");
  bytes[150000] ^= 1;  // In a tensor too large to be checked on opening.
  WriteFile(folder_ / "bad.moe", bytes);
  WriteFile(folder_ / "a.txt", "It is a truth universally acknowledged.");
  Output({"inspect", "bad.moe"});
  ExpectFailure(
      Engine({"train", "bad.moe", "--data=a.txt", "--steps=1", "--length=8", "-o", "out.moe"}),
      "'embedding' is damaged");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out.moe"));
}

TEST_F(Failures, ScoringWhatIsNoText) {
  WriteFile(folder_ / "a.txt", "version https://git-lfs.github.com/spec/v1\n");
  ExpectFailure(Engine({"perplexity", model_, "--text=a.txt"}), "git lfs pull");
}

TEST_F(Failures, ForeignFile) {
  ExpectFailure(GenerateFrom("GGUF" + std::string(100, '\3')), "GGUF");
  ExpectFailure(GenerateFrom(ReadFile(model_ + "/model.safetensors")), "safetensors");
  ExpectFailure(Engine({"inspect", folder_.path()}), "config.json");
  ExpectFailure(Engine({"run", model_, "-i", model_ + "/config.json", "-o", "out"}), "config.json");
}

TEST_F(Failures, TokenIdOutOfRange) {
  for (const int64_t id : {int64_t{267}, int64_t{-1}, (int64_t{1} << 32) + 5}) {
    experimental::WriteSafetensors(folder_ / "in", {{"input_ids", {&id, kInt64, {1, 1}}}}).value();
    ExpectFailure(Engine({"run", model_, "-i", "in", "-o", "out"}),
                  "token id " + std::to_string(id));
    EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
  }
}

TEST_F(Failures, PromptPastTheContext) {
  ExpectFailure(Engine({"generate", model_, "--prompt", std::string(600, 'x')}),
                "context length of 512");
  const Tokens ids(513);
  experimental::WriteSafetensors(folder_ / "in", {{"input_ids", {ids.data(), kInt32, {1, 513}}}})
      .value();
  ExpectFailure(Engine({"run", model_, "-i", "in", "-o", "out"}), "context length of 512");
}

TEST_F(Failures, TooLittleMemory) {
#ifdef MOE_SANITIZED
  GTEST_SKIP() << "a sanitizer reserves more address space than any limit leaves";
#endif
  const Setting small = {.memory = rlim_t{256} << 20};
  const std::string model = Patched("long", "config.json", {{"max_position_embeddings", 1 << 24}});
  // In the KV cache, and then in the host's copy of the logits.
  ExpectFailure(Engine({"generate", model, "--prompt=a", "--max-tokens=10000000", "--device=cpu",
                        "--threads=1"},
                       small),
                "memory");
  const Tokens ids(1024 * 512);
  experimental::WriteSafetensors(folder_ / "in", {{"input_ids", {ids.data(), kInt32, {1024, 512}}}})
      .value();
  ExpectFailure(
      Engine({"run", model_, "-i", "in", "-o", "out", "--device=cpu", "--threads=1"}, small),
      "the logits, f32[1024, 512, 267], take 534");
}

TEST_F(Failures, ImportWithNoRoomKeepsTheEarlierFile) {
  WriteFile(folder_ / "model.moe", "earlier");
  ExpectFailure(Engine({"import", model_, "-o", "model.moe"}, {.file_size = 4096}), "model.moe");
  EXPECT_EQ(ReadFile(folder_ / "model.moe"), "earlier");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder_.path())), 1);
}

TEST_F(Failures, FullOrClosedOutput) {
  const int full = open("/dev/full", O_WRONLY);
  ExpectFailure(Engine({"generate", model_, "--prompt", "a"}, {.output = full}), "No space left");
  ExpectFailure(Engine({"--help"}, {.output = full}), "No space left");
  close(full);

  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  const Outcome unread = Engine({"generate", model_, "--prompt", "a"}, {.output = ends[1]});
  close(ends[1]);
  EXPECT_EQ(unread.status, 1);
  EXPECT_EQ(unread.err, "");
}

TEST_F(Failures, UnreadableInput) {
  const int folder = open(folder_.path().c_str(), O_RDONLY);
  ExpectFailure(Engine({"chat", model_}, {.input_descriptor = folder}),
                "cannot read standard input");
  close(folder);
}

TEST_F(Failures, InvalidUtf8NamesItsSource) {
  ExpectFailure(Engine({"generate", model_, "--prompt=\xFF"}), "--prompt: invalid UTF-8");
  ExpectFailure(Engine({"generate", model_, "--prompt=a", "--system=\xFF"}), "--system: invalid");
  ExpectFailure(Engine({"chat", model_, "--system=\xFF"}), "--system: invalid");
  ExpectFailure(Engine({"chat", model_}, {.input = "\n\xFF\n"}), "line 2: ");
}

TEST_F(Failures, PlanOfMoreThanAContextHolds) {
  ExpectFailure(Engine({"plan", model_, "--tokens=4097", "--decode"}), "one context can hold");
  ExpectFailure(Engine({"plan", model_, "--tokens=3000000"}), "4096 sequences, of 512 tokens");
}

TEST_F(Failures, AMissingRevisionIsNamed) {
  ExpectFailure(Engine({"inspect", "owner/name@v2"}, {.environment = {"HF_HUB_OFFLINE=1"}}),
                "owner/name@v2 is not");
}

TEST_F(Failures, MoreThanOneRankWhereItMeansNothing) {
  EXPECT_EQ(Engine({"inspect", model_, "--ranks", "1"}).status, 0);
  ExpectFailure(Engine({"inspect", model_, "--ranks", "2"}), "one rank");
}

TEST_F(Failures, WrongUsageIsStatus2) {
  const auto generate = [&](const std::string& option) {
    return Engine({"generate", model_, "--prompt=a", option});
  };
  ExpectFailure(Engine({}), "engine --help", 2);
  ExpectFailure(Engine({"generat"}), "no command 'generat'", 2);
  ExpectFailure(Engine({"bench"}), "engine bench --help", 2);
  ExpectFailure(Engine({"generate", model_}), "--prompt", 2);
  ExpectFailure(Engine({"import", model_}), "--output", 2);
  ExpectFailure(Engine({"bench", "layer", "--hidden=8"}), "--width", 2);
  ExpectFailure(Engine({"bench", "layer", "--hidden=8", "--width=8", "--experts=2", "--top-k=3"}),
                "--top-k", 2);
  ExpectFailure(Engine({"bench", "model", model_, "--prefill=4y8"}), "4x4096", 2);
  for (const std::string option : {"--temperature=nan",   "--temperature=-1",
                                   "--top-p=0",           "--max-tokens=0",
                                   "--seed=-1",           "--max-tokens=99999999999999999999",
                                   "--dtype=f64",         "--device=tpu",
                                   "--ranks=0",           "--ranks=1025",
                                   "--overlap=maybe",     "--chunks=9",
                                   "--timeout=0",         "--link-speed=nan",
                                   "--expert-ranks=0,x",  "--kernels=-highway;foo",
                                   "--probes=maybe",      "--threads=100000",
                                   "--peer-memory=maybe", "--nope"}) {
    ExpectFailure(generate(option), option.substr(0, option.find('=')), 2);
  }
}

}  // namespace
}  // namespace moe::test
