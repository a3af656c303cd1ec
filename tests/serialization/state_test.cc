#include <cstring>
#include <thread>

#include "graph/layers/feed_forward.h"
#include "serialization/moe_reader.h"
#include "serialization/moe_writer.h"
#include "serialization/open.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

class StoredState : public testing::Test {
 protected:
  const TempDir dir_;
  const std::filesystem::path path_ = dir_ / "model.moe";
  const Checkpoint sample_ = WithMoments(SampleCheckpoint(), {"final_norm", "head"});
};

TEST_F(StoredState, RoundTripsAndIsWrittenAgainTheSame) {
  ASSERT_OK(WriteMoe(sample_, path_));
  const Checkpoint read = Must(OpenCheckpoint(path_));
  ExpectSameModel(read, sample_);
  EXPECT_EQ(read.state.size(), 4);
  EXPECT_THAT(FloatsOf(read.state.at("m/final_norm")), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(FloatsOf(read.state.at("v/final_norm")), ElementsAre(0, -1, -2, -3, -4, -5));
  EXPECT_EQ(FloatsOf(read.state.at("v/head")).at(53), -53);
  ASSERT_OK(WriteMoe(read, dir_ / "again.moe"));
  EXPECT_TRUE(ReadFile(dir_ / "again.moe") == ReadFile(path_));
}

TEST_F(StoredState, IsRefusedUnlessItFitsAParameter) {
  const auto write = [&](const std::string& name, const StoredTensor& moment) {
    Checkpoint edited = sample_;
    edited.state[name] = moment;
    return WriteMoe(edited, path_);
  };
  StoredTensor moment = sample_.state.at("m/head");
  EXPECT_ERROR(write("head", moment), "expected MOMENT/PARAMETER");
  EXPECT_ERROR(write("m/logits", moment), "moment 'm/logits': belongs to no parameter");
  EXPECT_ERROR(write("/head", moment), "a name has 1 to");
  EXPECT_ERROR(write("m/final_norm", moment), "has 54 elements");
  moment.pieces[0].dtype = DType::kBF16;
  EXPECT_ERROR(write("m/head", moment), "is bf16, expected f32");
}

TEST_F(StoredState, PiecesOnDemandAreMadeOnceInOrderOnTheCallingThread) {
  Checkpoint lazy;
  lazy.graph = Must(BuildMoeLayer(1024, {.experts = 3, .top_k = 1, .width = 256}));
  std::vector<std::string> calls;
  const auto made = [&](const std::string& name, int64_t count) {
    const auto make = [&calls, name, caller = std::this_thread::get_id()](
                          int64_t first, std::span<std::byte> elements) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      calls.push_back(Cat(name, " ", first, "+", elements.size() / 4));
      for (size_t at = 0; at < elements.size(); at += 4) {
        const auto element = static_cast<float>(first++);
        std::memcpy(&elements[at], &element, 4);
      }
      return OkStatus();
    };
    return StoredTensor{{{.dtype = DType::kF32, .make = make, .count = count}}};
  };
  lazy.tensors = {{"router", made("router", 3072)},
                  {"w_in", made("w_in", 1572864)},
                  {"w_out", made("w_out", 786432)}};
  lazy.state = {{"v/router", made("v", 3072)}, {"m/router", made("m", 3072)}};
  ASSERT_OK(WriteMoe(lazy, path_));
  EXPECT_THAT(calls, ElementsAre("router 0+3072", "w_in 0+1048576", "w_in 1048576+524288",
                                 "w_out 0+786432", "m 0+3072", "v 0+3072"));
  const Checkpoint read = Must(OpenCheckpoint(path_));
  EXPECT_OK(VerifyHashes(read));
  EXPECT_THAT(FloatsOf(read.tensors.at("w_in").Part(1048575, 2)), ElementsAre(1048575, 1048576));

  lazy.state.at("v/router").pieces[0].make = [](int64_t, std::span<std::byte>) {
    return Unavailable("rank 1 has died");
  };
  EXPECT_ERROR(WriteMoe(lazy, path_), "rank 1 has died");
  EXPECT_OK(VerifyHashes(Must(OpenCheckpoint(path_))));
}

}  // namespace
}  // namespace moe::test
