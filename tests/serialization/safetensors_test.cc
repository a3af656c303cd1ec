#include "serialization/safetensors.h"

#include <random>

#include "serialization/mapped_file.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

class SafetensorsFile : public testing::Test {
 protected:
  StatusOr<Safetensors> Read(std::string_view bytes) const {
    WriteFile(path_, bytes);
    return ReadSafetensors(path_);
  }

  static std::string File(const std::string& header, size_t data_bytes) {
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header +
           std::string(data_bytes, 'x');
  }

  static std::string Entry(std::string_view name, std::string_view dtype, std::string_view shape,
                           std::string_view offsets) {
    return Cat('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)",
               offsets, "}");
  }

  const TempDir dir_;
  const std::filesystem::path path_ = dir_ / "t.safetensors";
};

TEST_F(SafetensorsFile, RoundTripsAligned) {
  const std::vector<NamedTensor> tensors = {{"a \"é\"", DType::kBF16, {3}, AsBytes("aabbcc")},
                                            {"empty", DType::kF16, {0, 4}, {}},
                                            {"ids", DType::kI64, {1, 1}, AsBytes("12345678")},
                                            {"scalar", DType::kF32, {}, AsBytes("wxyz")}};
  ASSERT_OK(WriteSafetensors(tensors, path_));
  const Safetensors file = Must(ReadSafetensors(path_));
  ASSERT_EQ(file.tensors.size(), tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, dtype, dims, bytes] = file.tensors[i];
    EXPECT_EQ(name, tensors[i].name);
    EXPECT_EQ(dtype, tensors[i].dtype);
    EXPECT_EQ(dims, tensors[i].dims);
    EXPECT_EQ(AsText(bytes), AsText(tensors[i].bytes));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(bytes.data()) % SizeOf(dtype), 0);
  }
}

TEST_F(SafetensorsFile, WriterRefusesBadTensors) {
  const NamedTensor good{"a", DType::kF32, {1}, AsBytes("wxyz")};
  EXPECT_ERROR(WriteSafetensors(std::vector{good, good}, path_), "'a' is taken");
  EXPECT_ERROR(WriteSafetensors({{{"a", DType::kF32, {2}, good.bytes}}}, path_), "takes 8");
  EXPECT_ERROR(WriteSafetensors({{{"\xff", DType::kF32, {1}, good.bytes}}}, path_), "not UTF-8");
  EXPECT_THAT(Listing(dir_.path()), testing::IsEmpty());
}

TEST_F(SafetensorsFile, NamesWhatIsWrongWithAHeader) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {Entry("w", "F8_E8M0", "[8]", "[0,8]"), "tensor 'w': dtype 'F8_E8M0' is not supported"},
      {Entry("w", "F32", "[3]", "[0,8]"), "has 8 bytes, but f32[3] takes 12"},
      {Entry("w", "F32", "[3]", "[0,12]"), "truncated"},
      {Entry("w", "F32", "[1]", "[0,4]"), "4 bytes follow the last tensor"},
      {Entry("w", "F32", "[1]", "[4,8]"), "does not start where"},
      {Entry("w", "F32", "[2]", "[8,0]"), "a start and an end"},
      {Entry("w", "F32", "[-2]", "[0,8]"), "shape must hold whole numbers"},
      {Entry("w", "F32", "[2]", "[0,18446744073709551615]"), "data_offsets must hold"},
      {Entry("w", "F32", "[4611686018427387906]", "[0,8]"), "is impossible"},
      {Entry("w", "F32", "[4294967296,4294967296,0]", "[0,0]"), "is impossible"},
      {Entry("w", "F32", "[1,1,1,1,1,1,2]", "[0,8]"), "at most 6"},
      {Entry("v", "F32", "[2]", "[0,8]") + "," + Entry("w", "F32", "[1]", "[4,8]"), "'w' does not"},
      {R"("w":7)", "has no dtype"},
      {R"("w":)", "not valid JSON"},
  };
  for (const auto& [entries, message] : cases) {
    EXPECT_ERROR(Read(File("{" + entries + "}", 8)), message);
  }
}

TEST_F(SafetensorsFile, SurvivesTruncationAndMutation) {
  const std::string whole = File(
      Cat("{", Entry("v", "F32", "[2,1]", "[0,8]"), ",", Entry("w", "F16", "[3]", "[8,14]"), "}"),
      14);
  ASSERT_OK(Read(whole));
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_TRUE(IsClearError(Read(whole.substr(0, size)).status())) << size;
  }
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = whole[random() % whole.size()];
    const StatusOr<Safetensors> file = Read(bytes);
    if (!file.ok()) {
      ASSERT_TRUE(IsClearError(file.status()));
      continue;
    }
    for (const NamedTensor& tensor : file->tensors) {
      ASSERT_EQ(tensor.bytes.size(), tensor.dims.Count() * SizeOf(tensor.dtype));
    }
  }
}

}  // namespace
}  // namespace moe::test
