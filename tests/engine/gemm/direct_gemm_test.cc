// Types, transposes and shapes on each variant of each device, against float64.

#include <gtest/gtest.h>

#include <set>

#include "ops/defs/matmul/grouped_matmul.h"
#include "tests/engine/gemm/exact_gemm.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

using enum DType;
using enum GemmConfig::Scaling;
using enum matmul::Operands;

// One product with its tensors on a device.
class GemmOnDevice {
 public:
  GemmOnDevice(const Target& target, const ExactGemm& exact)
      : device_(*target.device),
        exact_(exact),
        gemm_(Must(DirectGemm::Create(target, exact.config))) {
    for (int role = 0; role < DirectGemm::kRoles; ++role) Allocate(role);
    workspace_ = {Reserve(gemm_.workspace_bytes()), static_cast<size_t>(gemm_.workspace_bytes())};
    Must(stream_->Fill(workspace_.data(), kDirt, gemm_.workspace_bytes()));
  }

  std::string_view variant() const { return gemm_.plan().steps.front().variant; }

  void Check(bool in_place) {
    DirectGemm::Tensors forward = tensors_;
    std::fill(forward.begin() + DirectGemm::kGradD, forward.end(), Tensor{});
    if (in_place && exact_.config.adds_c) forward[DirectGemm::kD] = forward[kC];
    const auto run = [&] { return gemm_.Run(forward, workspace_, *stream_); };
    // What is captured has seen no size and no value.
    const auto recording = device_.info().can_capture ? Must(stream_->Capture(run)) : nullptr;
    for (int role = 0; role <= DirectGemm::kGradD; ++role) {
      if (role != DirectGemm::kD) Upload(role);
    }
    Must(recording != nullptr ? stream_->Replay(*recording) : run());
    Expect(DirectGemm::kD, forward[DirectGemm::kD]);
    if (!exact_.config.trains) return;
    Must(gemm_.Backward(tensors_, workspace_, *stream_));
    for (int role = DirectGemm::kGradA; role < DirectGemm::kRoles; ++role)
      Expect(role, tensors_[role]);
  }

 private:
  static constexpr uint8_t kDirt = 0xFF;  // A NaN in every type.
  static constexpr int64_t kSpare = 5;

  std::byte* Reserve(int64_t bytes) {
    return buffers_.emplace_back(Must(device_.Allocate(bytes + 1, Memory::kDevice))).get();
  }
  int64_t BlankBytes(int role) const {
    return exact_.tensors[role].blank * SizeOf(tensors_[role].dtype);
  }

  void Allocate(int role) {
    const PackedGroups& packed = exact_.tensors[role];
    Tensor& tensor = tensors_[role] = gemm_.Largest(role);
    if (!tensor.present()) return;
    tensor.dims = {packed.blank + std::ssize(packed.values) + (packed.ragged ? kSpare : 0)};
    tensor.data = Reserve(tensor.bytes());
    const int64_t blank = BlankBytes(role);
    // The CPU maps a large block, which is zeros and takes no memory until it is touched.
    if (!device_.info().shares_host_memory || blank < INT32_MAX) {
      Must(stream_->Fill(tensor.data, 0, blank));
    }
    Must(stream_->Fill(tensor.as<std::byte>() + blank, kDirt, tensor.bytes() - blank));
  }

  void Upload(int role) {
    const Tensor& tensor = tensors_[role];
    if (!tensor.present()) return;
    const std::vector<double>& values = exact_.tensors[role].values;
    std::vector<std::byte> bytes(values.size() * SizeOf(tensor.dtype));
    if (bytes.empty()) return;
    if (IsFloat(tensor.dtype)) {
      const std::vector<float> floats(values.begin(), values.end());
      Convert(kF32, floats.data(), tensor.dtype, bytes.data(), std::ssize(values));
    } else {
      const std::vector<int32_t> ints(values.begin(), values.end());
      Convert(kI32, ints.data(), kI32, bytes.data(), std::ssize(values));
    }
    Must(stream_->Copy(tensor.as<std::byte>() + BlankBytes(role), bytes.data(), std::ssize(bytes)));
    Must(stream_->Synchronize());
  }

  void Expect(int role, const Tensor& tensor) {
    if (!tensor.present()) return;
    std::vector<std::byte> bytes(tensor.bytes() - BlankBytes(role));
    Must(stream_->Copy(bytes.data(), tensor.as<std::byte>() + BlankBytes(role), std::ssize(bytes)));
    Must(stream_->Synchronize());
    std::vector<float> got(exact_.tensors[role].values.size());
    if (!got.empty()) Convert(tensor.dtype, bytes.data(), kF32, got.data(), std::ssize(got));
    EXPECT_EQ(exact_.Fault(role, tensor.dtype, got), "") << "in " << DirectGemm::NameOf(role);
    const auto spare = std::span(bytes).subspan(got.size() * SizeOf(tensor.dtype));
    EXPECT_EQ(std::ranges::count(spare, std::byte{kDirt}), std::ssize(spare))
        << "the room after " << DirectGemm::NameOf(role) << " was written";
  }

  Device& device_;
  const ExactGemm& exact_;
  DirectGemm gemm_;
  DirectGemm::Tensors tensors_;
  std::span<std::byte> workspace_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_ = Must(device_.CreateStream(Priority::kNormal));
};

// A target for each variant that can run, on which the other tuned ones are off.
class GemmVariants {
 public:
  explicit GemmVariants(const Device& device) {
    const std::span<const Variant> all = device.kernels().VariantsOf(matmul::kOp);
    for (const Variant& variant : all) {
      if (!IsOn(variant)) continue;
      std::string kernels = "auto";
      for (const Variant& other : all) {
        if (&other != &variant && !other.portable) kernels += ",-" + other.FullName();
      }
      targets_.emplace(
          variant.name,
          Must(Target::Open({.device = device.info().kind, .kernels = kernels, .threads = 2})));
    }
  }

  void Check(const GemmConfig& options, const GemmShape& shape, bool in_place = false) {
    const ExactGemm exact(options, shape);
    for (const auto& [name, target] : targets_) {
      SCOPED_TRACE(Cat(shape.name, ", ", options.a.transposed ? "T" : "N",
                       options.b.transposed ? "T" : "N", ", variant ", name));
      GemmOnDevice gemm(target, exact);
      met_.insert(gemm.variant());
      gemm.Check(in_place);
    }
  }

  // Where the device has that variant.
  void ExpectMet(std::string_view name) const {
    EXPECT_TRUE(!targets_.contains(name) || met_.contains(name)) << name << " took no problem";
  }

 private:
  std::map<std::string_view, Target> targets_;
  std::set<std::string_view> met_;
};

struct GemmTypes {
  std::string name;
  GemmConfig::Factor a, b;
  DType result;
  std::vector<std::string_view> variants;  // That must take some shape, beside those that take all.
};

std::vector<GemmShape> ShapesFor(const Device& device) {
  std::vector<GemmShape> shapes = {
      {"uniform", {8}, {16}, {32}},
      {"ragged M", {5, 0, 19}, {8}, {144}},
      {"ragged N", {8}, {130, 0, 3}, {16}},
      {"ragged K", {8}, {16}, {3, 0, 131}},
      {"all ragged", {7, 1, 130}, {9, 12, 1}, {21, 0, 5}},
      {"unaligned", {3}, {5}, {7}},
      {"no rows", {0, 0, 0}, {8}, {16}},
      {"no depth", {8}, {8}, {0, 0, 0}},
  };
  if (device.info().shares_host_memory) return shapes;
  shapes.insert(shapes.end(), {{"uniform tiles", {136}, {264}, {272}},
                               {"ragged M tiles", {300, 0, 131}, {264}, {400}},
                               {"ragged N tiles", {136}, {200, 0, 131}, {144}},
                               {"ragged K tiles", {264}, {136}, {300, 0, 131}},
                               {"unaligned tiles", {131, 2, 140}, {129, 33, 7}, {263, 5, 130}}});
  return shapes;
}

class GemmMatrix : public testing::TestWithParam<GemmTypes> {
 protected:
  static void Run(std::string_view kind) {
    MOE_OPEN_DEVICE_OR_SKIP(const std::unique_ptr<Device> device, kind);
    GemmVariants variants(*device);
    GemmConfig options{
        .a = GetParam().a, .b = GetParam().b, .result = GetParam().result, .trains = true};
    for (const GemmShape& shape : ShapesFor(*device)) {
      for (int turn = 0; turn < 4; ++turn) {
        options.a.transposed = turn / 2 == 1;
        options.b.transposed = turn % 2 == 1;
        // Plain, with alpha, and with C too. The CPU has one path for all, so it takes them in
        // turn.
        for (int blend = 0; blend < 3; ++blend) {
          if (kind == "cpu" && blend != std::min(turn, 2)) continue;
          options.alpha = blend > 0;
          options.adds_c = blend > 1;
          options.offsets = blend == 1;
          variants.Check(options, shape, /*in_place=*/turn % 2 == 0);
        }
      }
    }
    for (const std::string_view name : {"highway", "reference", "portable"})
      variants.ExpectMet(name);
    for (const std::string_view name : GetParam().variants) variants.ExpectMet(name);
  }
};

TEST_P(GemmMatrix, cpu) { Run("cpu"); }
TEST_P(GemmMatrix, cuda) { Run("cuda"); }

const GemmTypes kGemmTypes[] = {
    {"f32", {kF32}, {kF32}, kF32},
    {"f16", {kF16}, {kF16}, kF16, {"mma"}},
    {"bf16", {kBF16}, {kBF16}, kBF16, {"hopper", "mma"}},
    {"bf16_to_f32", {kBF16}, {kBF16}, kF32, {"hopper", "mma"}},
    {"f32_by_bf16", {kF32}, {kBF16}, kBF16},
    {"e4m3_blocks", {kE4M3, false, kVectors}, {kE4M3, false, kSquares}, kBF16, {"hopper", "mma"}},
    {"e5m2_by_e4m3_groups",
     {kE5M2, false, kGroup},
     {kE4M3, false, kGroup},
     kBF16,
     {"hopper", "mma"}},
    {"e4m3_squares_by_unscaled", {kE4M3, false, kSquares}, {kE4M3}, kBF16, {"hopper", "mma"}},
    {"e5m2_vectors_to_f32", {kE5M2, false, kVectors}, {kE5M2, false, kVectors}, kF32, {"mma"}},
    {"f16_by_e4m3_blocks", {kF16}, {kE4M3, false, kSquares}, kF16, {"mma"}},
};
INSTANTIATE_TEST_SUITE_P(Types, GemmMatrix, testing::ValuesIn(kGemmTypes),
                         [](const auto& info) { return info.param.name; });

// A group without rows, or without columns, still takes room in the other factor.
void CheckFactorsPast31Bits(GemmVariants& variants) {
  constexpr int32_t kLong = 1 << 16, kDeep = (1 << 15) + 1;
  variants.Check({.a = {kE4M3, false, kGroup}, .b = {kE5M2, true, kGroup}},
                 {"past 2^31", {kLong, 0, 9}, {0, kLong, 17}, {kDeep, kDeep, 33}, 2});
}

// It needs about 13 GiB.
void CheckResultsPast31Bits(GemmVariants& variants) {
  const GemmShape rows{"rows past 2^31", {(1 << 25) + 3, 5, 40}, {64}, {64}, 1};
  variants.Check({.a = {kBF16}, .b = {kBF16, true}}, rows);
  variants.Check({.a = {kBF16}, .b = {kBF16}, .alpha = true, .adds_c = true}, rows);
  variants.Check({.a = {kE4M3, false, kGroup}, .b = {kE4M3, true, kGroup}}, rows);
  variants.Check({.a = {kBF16, true}, .b = {kBF16}},
                 {"depths past 2^31", {1024}, {1024}, {(1 << 21) + 3, 5, 9}, 1});
}

TEST(GemmPast31Bits, cpu) {
  MOE_OPEN_DEVICE_OR_SKIP(const std::unique_ptr<Device> device, "cpu");
  GemmVariants variants(*device);
  CheckFactorsPast31Bits(variants);
}

TEST(GemmPast31Bits, cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const std::unique_ptr<Device> device, "cuda");
  GemmVariants variants(*device);
  CheckFactorsPast31Bits(variants);
  CheckResultsPast31Bits(variants);
  for (const std::string_view name : {"hopper", "mma", "portable"}) variants.ExpectMet(name);
}

}  // namespace
}  // namespace moe::test
