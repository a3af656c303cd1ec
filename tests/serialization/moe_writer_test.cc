#include "serialization/moe_writer.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <fstream>

#include "graph/layers/feed_forward.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "serialization/open.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

class MoeWriter : public testing::Test {
 protected:
  const TempDir dir_;
  const std::filesystem::path path_ = dir_ / "model.moe";
  Checkpoint sample_ = SampleCheckpoint();
};

int64_t ResidentBytes() {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST_F(MoeWriter, RoundTripsWithStoredTypes) {
  ASSERT_OK(WriteMoe(sample_, path_));
  const Checkpoint read = Must(OpenCheckpoint(path_));
  ExpectSameModel(read, sample_);
  for (const auto& [name, tensor] : read.tensors) {
    ASSERT_EQ(tensor.pieces.size(), 1);
    EXPECT_EQ(tensor.dtype(), sample_.tensors.at(name).dtype());
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.pieces[0].bytes.data()) % kMoeAlignment, 0);
  }
  EXPECT_EQ(read.blobs.at("chat_template.jinja").bytes, "{{ messages }}");
  EXPECT_EQ(read.blobs.at("empty").bytes, "");
  EXPECT_THAT(Listing(dir_.path()), ElementsAre("model.moe"));
}

TEST_F(MoeWriter, WritesOverItsSourceWithTheSameBytes) {
  ASSERT_OK(WriteMoe(sample_, path_));
  const std::string first = ReadFile(path_);
  const Checkpoint source = Must(OpenCheckpoint(path_));
  ASSERT_OK(WriteMoe(source, path_));
  EXPECT_TRUE(ReadFile(path_) == first);
  ExpectSameModel(source, sample_);
}

TEST_F(MoeWriter, ReportsProgressUpToTheTotal) {
  std::vector<int64_t> remaining;
  ASSERT_OK(WriteMoe(sample_, path_, [&](int64_t done, int64_t total) {
    remaining.push_back(total - done);
    return true;
  }));
  ASSERT_GE(remaining.size(), sample_.tensors.size());
  EXPECT_TRUE(std::ranges::is_sorted(remaining, std::greater()));
  EXPECT_EQ(remaining.back(), 0);
}

TEST_F(MoeWriter, CancellingLeavesTheEarlierFile) {
  WriteFile(path_, "earlier");
  const auto halfway = [](int64_t done, int64_t total) { return done < total / 2; };
  EXPECT_TRUE(absl::IsCancelled(WriteMoe(sample_, path_, halfway)));
  EXPECT_EQ(ReadFile(path_), "earlier");
  EXPECT_THAT(Listing(dir_.path()), ElementsAre("model.moe"));
}

TEST_F(MoeWriter, AFileSizeLimitIsAnErrorAndNoSignal) {
  WriteFile(path_, "earlier");
  rlimit before = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small = {1024, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const Status status = WriteMoe(sample_, path_);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  EXPECT_ERROR(status, "at most 1.00 KiB");
  EXPECT_EQ(ReadFile(path_), "earlier");
}

TEST_F(MoeWriter, RefusesPlacesThatHoldNoFile) {
  ASSERT_EQ(mkfifo((dir_ / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(WriteMoe(sample_, dir_ / "pipe"), "pipe");
  EXPECT_ERROR(WriteMoe(sample_, dir_.path()), "is a folder");
  EXPECT_ERROR(WriteMoe(sample_, dir_ / "missing/model.moe"), "cannot open its folder");
  EXPECT_ERROR(WriteMoe(sample_, dir_ / std::string(300, 'x')), "too long");
  EXPECT_THAT(Listing(dir_.path()), ElementsAre("pipe"));
}

TEST_F(MoeWriter, ReplacesALinkAndNotItsTarget) {
  WriteFile(dir_ / "shared", "shared");
  std::filesystem::create_symlink("shared", path_);
  ASSERT_OK(WriteMoe(sample_, path_));
  EXPECT_EQ(ReadFile(dir_ / "shared"), "shared");
  EXPECT_OK(OpenCheckpoint(path_));
}

TEST_F(MoeWriter, RefusesWhatCouldNotBeRead) {
  const auto write = [&](const std::function<void(Checkpoint&)>& edit) {
    Checkpoint edited = sample_;
    edit(edited);
    return WriteMoe(edited, path_);
  };
  EXPECT_ERROR(write([](auto& c) { c.tensors.erase("head"); }), "'head' has no tensor");
  EXPECT_ERROR(write([](auto& c) { c.tensors["spare"] = {}; }), "'spare' belongs to no parameter");
  EXPECT_ERROR(write([](auto& c) { c.tensors["head"] = c.tensors["final_norm"]; }), "6 elements");
  EXPECT_ERROR(write([](auto& c) { c.tensors["head"].pieces[0].dtype = DType::kI32; }), "is i32");
  EXPECT_ERROR(write([](auto& c) { c.tensors["head"].hash = 1; }), "'head' is damaged");
  EXPECT_ERROR(write([](auto& c) { c.blobs["../up"] = {}; }), "blob '../up'");
  EXPECT_ERROR(write([](auto& c) { c.metadata["context_length"] = int64_t{0}; }), "context_length");
  EXPECT_ERROR(write([](auto& c) { c.metadata["ids"] = std::vector<int64_t>(8193); }), "of 8192");
  EXPECT_ERROR(write([](auto& c) { c.metadata["note"] = std::string(1048577, 'a'); }),
               "of 1048576");
  const auto crowd = [](Checkpoint& c) {
    for (int i = 0; i < 1024; ++i) c.metadata[Cat("flag", i)] = true;
  };
  EXPECT_ERROR(write(crowd), "metadata entries are more than the limit of 1024");
  EXPECT_ERROR(write([](auto& c) { c.graph.nodes.pop_back(); }), "no node writes the output");
  EXPECT_THAT(Listing(dir_.path()), testing::IsEmpty());
}

// Zeros leave holes in the file, so this costs next to no disk.
TEST_F(MoeWriter, StreamsAFileOver2GiBInLittleMemory) {
  constexpr int64_t kHidden = 4096;
  constexpr int64_t kExperts = 33;
  Checkpoint large;
  large.graph = Must(BuildMoeLayer(kHidden, {.experts = kExperts, .top_k = 1, .width = 2048}));
  const std::vector<float> row(kHidden, 1.5F);
  const Piece zeros = MakePiece(std::vector<float>(kHidden * 256), DType::kF32, large);
  large.tensors["router"].pieces.assign(kExperts, MakePiece(row, DType::kF32, large));
  large.tensors["w_in"].pieces.assign(kExperts * 16, zeros);
  std::vector<Piece>& last = large.tensors["w_out"].pieces;
  last.assign(kExperts * 4, {DType::kBF16, zeros.bytes});
  last.back().bytes = zeros.bytes.subspan(2 * kHidden);
  last.push_back(MakePiece(row, DType::kBF16, large));
  ASSERT_OK(WriteMoe(large, path_));

  const Checkpoint read = Must(OpenCheckpoint(path_));
  EXPECT_GT(read.tensors.at("w_in").pieces[0].bytes.size(), size_t{1} << 31);
  const auto tail = read.tensors.at("w_out").pieces[0].bytes.last(2 * kHidden);
  EXPECT_EQ(FloatsOf({{{DType::kBF16, tail}}}), row);

  const int64_t before = ResidentBytes();
  ASSERT_OK(VerifyHashes(read));
  EXPECT_LT(ResidentBytes() - before, 64 << 20);
}

}  // namespace
}  // namespace moe::test
