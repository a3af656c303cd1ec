// Layouts, types and recipes on each device, against float64.

#include "engine/direct_einsum.h"

#include <algorithm>
#include <deque>

#include "tests/engine/einsum/exact_einsum.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

using enum DirectEinsum::Role;
using Extents = std::map<char, int64_t>;

const Extents kOddExtents = {{'E', 3}, {'G', 2}, {'B', 2}, {'C', 5}, {'M', 7},
                             {'K', 3}, {'H', 9}, {'N', 2}, {'U', 1}};
// Rows of whole vectors, and every size past one block of scales.
const Extents kTiledExtents = {{'E', 2}, {'B', 2}, {'C', 72}, {'M', 160}, {'H', 144}};

// One einsum with its tensors on a device.
class EinsumOnDevice {
 public:
  EinsumOnDevice(const Target& target, const ExactEinsum& exact, Fp8Recipe recipe)
      : device_(*target.device),
        einsum_(
            Must(DirectEinsum::Create(target, {.equation = exact.a + "," + exact.b + "->" + exact.d,
                                               .a = Dims(exact.ShapeOf(exact.a)),
                                               .b = Dims(exact.ShapeOf(exact.b)),
                                               .trains = true,
                                               .fp8 = recipe,
                                               .amax_history = 2}))) {
    const std::map<int, std::string> terms = {{kA, exact.a},     {kB, exact.b},
                                              {kD, exact.d},     {kGradA, exact.a},
                                              {kGradB, exact.b}, {kGradD, exact.d}};
    for (const auto& [role, labels] : terms) {
      Allocate(role, target.dtype, Dims(exact.ShapeOf(labels)));
    }
    if (recipe == Fp8Recipe::kDelayed) {
      Allocate(kHistory, DType::kF32, einsum_.history_dims());
      Must(stream_->Fill(tensors_[kHistory].data, 0, tensors_[kHistory].bytes()));
    }
    workspace_ = {Reserve(einsum_.workspace_bytes()),
                  static_cast<size_t>(einsum_.workspace_bytes())};
  }

  void Write(int role, const std::vector<float>& values) {
    const Tensor& tensor = tensors_[role];
    std::vector<std::byte> bytes(tensor.bytes());
    Convert(DType::kF32, values.data(), tensor.dtype, bytes.data(), tensor.dims.Count());
    Must(stream_->Copy(tensor.data, bytes.data(), tensor.bytes()));
    Must(stream_->Synchronize());
  }
  std::vector<float> Read(int role) {
    const Tensor& tensor = tensors_[role];
    std::vector<std::byte> bytes(tensor.bytes());
    Must(stream_->Copy(bytes.data(), tensor.data, tensor.bytes()));
    Must(stream_->Synchronize());
    std::vector<float> values(tensor.dims.Count());
    Convert(tensor.dtype, bytes.data(), DType::kF32, values.data(), tensor.dims.Count());
    return values;
  }

  void Forward() {
    Queue({kD}, [&] { return einsum_.Run(tensors_, workspace_, *stream_); });
  }
  void Backward(int left_out = kD) {
    DirectEinsum::Tensors tensors = tensors_;
    tensors[left_out] = {};
    Queue({kGradA, kGradB}, [&] { return einsum_.Backward(tensors, workspace_, *stream_); });
  }
  void Advance() {
    Queue({}, [&] { return einsum_.Advance(tensors_[kHistory], workspace_, *stream_); });
  }

 private:
  static constexpr uint8_t kDirt = 0xFF;  // A NaN in every type.

  std::byte* Reserve(int64_t bytes) {
    return buffers_.emplace_back(Must(device_.Allocate(bytes, Memory::kDevice))).get();
  }
  void Allocate(int role, DType dtype, const Dims& dims) {
    tensors_[role] = {Reserve(dims.Count() * SizeOf(dtype)), dtype, dims};
  }

  // On dirty memory, and by way of a capture where the device has those.
  void Queue(const std::vector<int>& results, const std::function<Status()>& call) {
    for (const int role : results) {
      Must(stream_->Fill(tensors_[role].data, kDirt, tensors_[role].bytes()));
    }
    Must(stream_->Fill(workspace_.data(), kDirt, std::ssize(workspace_)));
    const auto recording = device_.info().can_capture ? Must(stream_->Capture(call)) : nullptr;
    Must(recording != nullptr ? stream_->Replay(*recording) : call());
    Must(stream_->Synchronize());
  }

  Device& device_;
  DirectEinsum einsum_;
  DirectEinsum::Tensors tensors_;
  std::span<std::byte> workspace_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_ = Must(device_.CreateStream(Priority::kNormal));
};

struct EinsumOperands {
  Labelled a, b, dd;
  std::vector<float> past_a = {}, past_dd = {};
};

// With one scale for all experts, the smaller ones would come out as zeros.
EinsumOperands DrawOperands(ExactEinsum& e, int power = 0) {
  return {e.Draw(e.a, {power - 20, power, power + 18}), e.Draw(e.b, {12, -17, 0, 3}),
          e.Draw(e.d, {9 - power, -power, -24 - power})};
}

class EinsumNumbers : public testing::TestWithParam<std::tuple<std::string, DType, Fp8Recipe>> {
 protected:
  void SetUp() override {
    const auto& [kind, dtype, recipe] = GetParam();
    MOE_OPEN_DEVICE_OR_SKIP(const std::unique_ptr<Device> device, kind);
    target_ = Must(Target::Open({.device = kind, .dtype = dtype, .threads = 2}));
    recipe_ = recipe;
  }

  void Check(const std::string& equation, const Extents& extents) {
    SCOPED_TRACE(equation);
    ExactEinsum exact(equation, extents);
    EinsumOnDevice einsum(target_, exact, recipe_);
    CheckStep(exact, DrawOperands(exact), einsum);
  }

  void CheckStep(const ExactEinsum& e, const EinsumOperands& in, EinsumOnDevice& einsum) {
    einsum.Write(kA, in.a.floats());
    einsum.Write(kB, in.b.floats());
    einsum.Write(kGradD, in.dd.floats());
    einsum.Forward();
    einsum.Backward();

    const auto rounded = [&](const Labelled& x, const std::string& lines,
                             const std::string& depth) {
      if (recipe_ == Fp8Recipe::kNone) return x;
      if (recipe_ == Fp8Recipe::kBlock) {
        return e.Quantised(x, {lines, &x == &in.b ? 128 : 1, depth, 128}, /*e5m2=*/false);
      }
      if (&x == &in.b) return e.Quantised(x, {}, /*e5m2=*/false);
      return e.Quantised(x, {}, &x == &in.dd, &x == &in.dd ? in.past_dd : in.past_a);
    };
    const Labelled b = rounded(in.b, e.columns, e.depth);
    Expect(einsum, kD, e.Product(rounded(in.a, e.rows, e.depth), b, e.d));
    Expect(einsum, kGradA, e.Product(rounded(in.dd, e.rows, e.columns), b, e.a));
    Expect(einsum, kGradB,
           e.Product(rounded(in.a, e.depth, e.rows), rounded(in.dd, e.columns, e.rows), e.b));
  }

  void Expect(EinsumOnDevice& einsum, int role, const Labelled& product) const {
    const bool bf16 = target_.dtype == DType::kBF16;
    // Tensor cores keep about 14 bits of a sum of FP8 products.
    const bool short_sums =
        bf16 && recipe_ != Fp8Recipe::kNone && !target_.device->info().shares_host_memory;
    EXPECT_EQ(ExactEinsum::Fault(einsum.Read(role), product, bf16 ? 0x1p-8 : 0,
                                 short_sums ? 0x1p-9 : 0x1p-17),
              "")
        << "in " << DirectEinsum::kNames[role];
  }

  Target target_;
  Fp8Recipe recipe_ = Fp8Recipe::kNone;
};

TEST_P(EinsumNumbers, TakeEveryOrderOfEachTerm) {
  // All 216 layouts once, and otherwise a share of them that has each order of each term.
  const int step = recipe_ == Fp8Recipe::kNone && target_.dtype == DType::kBF16 ? 1 : 7;
  std::string a = "CEM", b = "EHM", d = "CEH";
  int layout = 0;
  do {
    do {
      do {
        if (layout++ % step == 0) Check(Cat(a, ",", b, "->", d), kOddExtents);
      } while (std::ranges::next_permutation(d).found);
    } while (std::ranges::next_permutation(b).found);
  } while (std::ranges::next_permutation(a).found);
}

TEST_P(EinsumNumbers, TakeSeveralLabelsOfAKindOrNone) {
  for (const char* equation :
       {"EBCM,EMH->EBCH", "EBCM,EMH->ECBH", "GECM,GEMH->GECH", "GECM,EGHM->CEHG", "ECMK,EKMH->ECH",
        "BGKECM,NMEHKG->HCGNBE", "UECM,EMH->ECUH", "EUCM,UEHM->HUEC", "CM,MH->HC", "ECM,EM->EC",
        "EM,EMH->HE", "EC,EH->ECH", "C,H->HC", "EG,GE->EG", "M,M->", "MK,KM->"}) {
    Check(equation, kOddExtents);
  }
}

TEST_P(EinsumNumbers, CrossTilesAndBlocksOfScales) {
  for (const char* equation : {"EBCM,EMH->EBCH", "EBCM,EHM->EBCH", "MCEB,HEM->BHEC"}) {
    Check(equation, kTiledExtents);
  }
  Check("ECMK,EKMH->ECH", {{'E', 2}, {'C', 131}, {'M', 19}, {'K', 7}, {'H', 5}});
}

TEST_P(EinsumNumbers, GiveEitherGradientAloneAndKeepZeros) {
  ExactEinsum exact("BECM,EMH->BECH", kOddExtents);
  EinsumOnDevice einsum(target_, exact, recipe_);
  EinsumOperands in = DrawOperands(exact);
  in.a = exact.Draw(exact.a, {0, -2000, 5});  // The second expert's are zeros.
  CheckStep(exact, in, einsum);
  const std::vector<float> da = einsum.Read(kGradA), db = einsum.Read(kGradB);
  einsum.Backward(/*left_out=*/kGradB);
  EXPECT_EQ(einsum.Read(kGradA), da);
  EXPECT_THAT(einsum.Read(kGradB), testing::Each(testing::IsNan()));
  einsum.Backward(/*left_out=*/kGradA);
  EXPECT_EQ(einsum.Read(kGradB), db);
}

class DelayedEinsum : public EinsumNumbers {};

// Each update has a new object, so the tensor is all the state that there is.
TEST_P(DelayedEinsum, ScalesByTheLastUpdatesAndRestoresFromTheHistory) {
  ExactEinsum exact("GECM,EGMH->EGCH", kOddExtents);
  const int64_t experts = exact.CountOf(exact.batch);
  std::vector<float> saved(3 * 2 * experts);
  // From the newest on: a's, then those of the gradient.
  std::deque<std::vector<float>> amaxes(2, std::vector<float>(2 * experts));
  // The operands outgrow the past and saturate, then fall below it until it is forgotten.
  for (const int power : {0, 4, -3, -3, -3}) {
    SCOPED_TRACE(power);
    EinsumOperands in = DrawOperands(exact, power);
    for (int64_t i = 0; i < 2 * experts; ++i) {
      (i < experts ? in.past_a : in.past_dd).push_back(std::max(amaxes[0][i], amaxes[1][i]));
    }
    EinsumOnDevice einsum(target_, exact, recipe_);
    einsum.Write(kHistory, saved);
    CheckStep(exact, in, einsum);
    einsum.Advance();
    saved = einsum.Read(kHistory);

    amaxes.pop_back();
    std::ranges::copy(exact.AmaxOf(in.dd),
                      std::back_inserter(amaxes.emplace_front(exact.AmaxOf(in.a))));
    std::vector<float> wanted(2 * experts);
    for (const std::vector<float>& entry : amaxes) {
      wanted.insert(wanted.end(), entry.begin(), entry.end());
    }
    EXPECT_EQ(saved, wanted);
  }
}

std::string NameOfEinsumTest(const testing::TestParamInfo<EinsumNumbers::ParamType>& info) {
  const auto& [kind, dtype, recipe] = info.param;
  return Cat(kind, "_", dtype, "_", NameOf(recipe));
}

auto EinsumTargetsWith(auto... recipes) {
  return testing::Combine(testing::Values("cpu", "cuda"),
                          testing::Values(DType::kF32, DType::kBF16), testing::Values(recipes...));
}

INSTANTIATE_TEST_SUITE_P(Einsum, EinsumNumbers,
                         EinsumTargetsWith(Fp8Recipe::kNone, Fp8Recipe::kCurrent,
                                           Fp8Recipe::kDelayed, Fp8Recipe::kBlock),
                         NameOfEinsumTest);
INSTANTIATE_TEST_SUITE_P(Einsum, DelayedEinsum, EinsumTargetsWith(Fp8Recipe::kDelayed),
                         NameOfEinsumTest);

}  // namespace
}  // namespace moe::test
