#include "serialization/checkpoint.h"

#include <numeric>

#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

TEST(StoredTensor, JoinsPiecesOfDifferentTypes) {
  Checkpoint owner;
  const StoredTensor tensor{{MakePiece({1, -2}, DType::kBF16, owner),
                             MakePiece({0.5}, DType::kF16, owner),
                             MakePiece({3, 4}, DType::kBF16, owner)}};
  EXPECT_EQ(tensor.dtype(), DType::kF32);
  EXPECT_THAT(FloatsOf(tensor), testing::ElementsAre(1, -2, 0.5, 3, 4));
  EXPECT_EQ(StoredTensor({{tensor.pieces[0], tensor.pieces[2]}}).dtype(), DType::kBF16);
}

TEST(StoredTensor, ReadsALargePieceInChunksAndStopsAtAnError) {
  std::vector<float> values(3'000'001);
  std::iota(values.begin(), values.end(), 0.0F);
  Checkpoint owner;
  const StoredTensor tensor{{MakePiece(values, DType::kF32, owner)}};
  EXPECT_TRUE(FloatsOf(tensor) == values);

  std::vector<size_t> sizes;
  const Status status = tensor.Read(DType::kBF16, [&](std::span<const std::byte> chunk) {
    sizes.push_back(chunk.size());
    return sizes.size() < 2 ? OkStatus() : Unavailable("full");
  });
  EXPECT_ERROR(status, "full");
  EXPECT_THAT(sizes, testing::ElementsAre(2 << 20, 2 << 20));
}

TEST(StoredTensor, HandsOnSmallPiecesTogetherAndInOrder) {
  Checkpoint owner;
  StoredTensor tensor;
  std::vector<float> all;
  for (int index = 0; index < 1000; ++index) {
    const std::vector<float> values(index == 500 ? 100'000 : 50, static_cast<float>(index));
    tensor.pieces.push_back(MakePiece(values, DType::kF32, owner));
    all.insert(all.end(), values.begin(), values.end());
  }
  EXPECT_TRUE(FloatsOf(tensor) == all);

  int calls = 0;
  EXPECT_OK(tensor.Read(DType::kF32, [&](auto) {
    ++calls;
    return OkStatus();
  }));
  EXPECT_LT(calls, 10);
}

TEST(StoredTensor, DoesNotReadFloatsAsIntegers) {
  Checkpoint owner;
  const StoredTensor tensor{{MakePiece({1}, DType::kF32, owner)}};
  EXPECT_ERROR(tensor.Read(DType::kI32, [](auto) { return OkStatus(); }), "cannot be read as i32");
}

}  // namespace
}  // namespace moe::test
