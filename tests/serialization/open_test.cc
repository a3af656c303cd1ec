#include "serialization/open.h"

#include <sys/stat.h>

#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using namespace std::string_literals;

TEST(Open, NamesForeignFiles) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is an empty file"},
      {"GGUF\3\0\0\0\0\0\0\0"s, "is a GGUF file"},
      {"PK\3\4 archive", "is a PyTorch checkpoint"},
      {"\x80\2\x8a\nlegacy", "is a PyTorch checkpoint"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\xFF\xFE{\0"s, "UTF-16"},
      {"<!DOCTYPE html>", "is a web page"},
      {"\x1f\x8b\x08", "is a gzip archive"},
      {R"({"model_type": "llama"})", "name the folder"},
      {ReadFile(Fixture("models/llama/model.safetensors")), "safetensors file, not a whole model"},
      {"hello", "expected a .moe file or a Hugging Face folder"},
  };
  const TempDir dir;
  for (const auto& [bytes, message] : cases) {
    WriteFile(dir / "model.moe", bytes);
    const Status status = OpenCheckpoint(dir / "model.moe").status();
    EXPECT_ERROR(status, message);
    EXPECT_ERROR(status, "model.moe");
  }
}

TEST(Open, DoesNotWaitForAPipe) {
  const TempDir dir;
  ASSERT_EQ(mkfifo((dir / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(OpenCheckpoint(dir / "pipe"), "is a pipe");
}

TEST(Open, SaysWhatIsNotThere) {
  const TempDir dir;
  const Status missing = OpenCheckpoint(dir / "two\nlines").status();
  EXPECT_TRUE(absl::IsNotFound(missing));
  EXPECT_TRUE(IsClearError(missing));
  EXPECT_ERROR(OpenCheckpoint(dir / std::string(250, 'x') / "last.moe"), "'.../last.moe'");
  EXPECT_ERROR(OpenCheckpoint(dir.path()), "has no config.json");
  std::filesystem::create_directory(dir / "snapshots");
  EXPECT_ERROR(OpenCheckpoint(dir.path()), "entry of the hub cache");
  WriteFile(dir / "adapter_config.json", "{}");
  EXPECT_ERROR(OpenCheckpoint(dir.path()), "PEFT adapter");
}

}  // namespace
}  // namespace moe::test
