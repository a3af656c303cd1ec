// cuBLASLt's grouped call, as far as it can be tested without a library that has it.

#include "ops/cuda/matmul/grouped_lt.h"

#include <cuda_runtime_api.h>

#include <cstring>

#include "ops/defs/matmul/grouped_matmul.h"
#include "ops/select/probe/judge.h"
#include "ops/select/probe/matmul_case.h"
#include "ops/select/probe/probe.h"
#include "ops/select/probe/trial.h"
#include "tests/ops/cuda/stand_in_lt.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::cuda {
namespace {

using enum matmul::Operands;
using probe::MatmulSpec;
using test::Must;
using test::StandInLt;

constexpr Chip kHopper{.capability = 90}, kBlackwell{.capability = 100};

std::vector<MatmulSpec> TakenEverywhere() {
  return {
      {.m = {5, 0, 9}, .n = {16}, .k = {24}},
      {.m = {5, 0, 9}, .n = {16}, .k = {24}, .b = {true}, .f32_output = true},
      {.m = {8}, .n = {16}, .k = {5, 0, 3}, .a = {true}},
      {.m = {8}, .n = {16}, .k = {24}, .a = {true}, .b = {true}},
      {.m = {3, 1, 0}, .n = {8}, .k = {32}, .a = {false, DType::kE5M2}, .b = {true, DType::kE4M3}}};
}

std::vector<MatmulSpec> TakenOnBlackwell() {
  const std::vector<int64_t> whole;
  return {{.m = {5, 0, 9}, .n = {16}, .k = {24}, .alpha = true, .adds_c = true},
          {.m = {8}, .n = {16}, .k = {5, 0, 3}, .a = {true}, .adds_c = true},
          {.m = {3, 1, 4},
           .n = {8},
           .k = {32},
           .a = {false, DType::kE4M3, whole},
           .b = {true, DType::kE4M3, whole},
           .alpha = true}};
}

// What the variant does on a GPU, with the groups placed and described on the host.
StatusOr<Kernel> PrepareOnHost(const Chip& chip, const Problem& problem) {
  MOE_ASSIGN_OR_RETURN(const GroupedMultiplier multiplier,
                       GroupedLtChooser(chip, StandInLt::Find)(problem));
  const matmul::Form form = matmul::FormOf(problem.attributes);
  const auto launch = [=](Stream&, const Call& call) {
    const Tensor& d = call.outputs[0];
    const auto& in = call.inputs;
    const MatmulOperands op{FactorOf(form, call, kA),
                            FactorOf(form, call, kB),
                            in[kAlpha].as<float>(),
                            in[kBeta].as<float>(),
                            in[kC].data,
                            d.data,
                            in[kC].dtype,
                            d.dtype,
                            {call.workspace, form.groups}};
    const LtArrays arrays(
        static_cast<std::byte*>(call.workspace) + PlacedGroups::Bytes(form.groups), form);
    std::memset(d.data, 0, d.bytes());
    LayoutOf(form, call).ForEachGroup([&](int index, const matmul::Group& group) {
      op.placed.groups[index] = group;
      arrays.Describe(op, index);
    });
    return multiplier.multiply({}, arrays, nullptr);
  };
  return Kernel{launch, PlacedGroups::Bytes(form.groups) + LtArrays::Bytes(form.groups)};
}

class GroupedLt : public testing::Test {
 protected:
  Problem ProblemOf(const MatmulSpec& spec, DType dtype = DType::kBF16) {
    const probe::Case test = MatmulCase(random_, "", spec);
    return probe::Trial(op_, test, {dtype, dtype}, probe::Fit::kExact).problem();
  }

  void ExpectAsTheReference(Device& device, const Variant& variant,
                            const std::vector<MatmulSpec>& specs) {
    const auto stream = Must(device.CreateStream(Priority::kNormal));
    const auto cpu_stream = Must(cpu_->CreateStream(Priority::kNormal));
    for (int index = 0; const MatmulSpec& spec : specs) {
      const probe::Case test = MatmulCase(random_, Cat("case ", index++), spec);
      for (const DType dtype : {DType::kBF16, DType::kF16}) {
        const probe::Trial trial(op_, test, {dtype, dtype}, probe::Fit::kExact);
        const auto want =
            Must(trial.Run(*cpu_, *cpu_stream, {&cpu_->kernels().VariantsOf(op_.name).back()}, 1));
        const auto got = Must(trial.Run(device, *stream, {&variant}, 2));
        EXPECT_EQ(Judge(got[0], want[0], probe::ToleranceOf(dtype)), "")
            << test.name << " in " << dtype;
      }
    }
  }

  const OpDef& op_ = *FindOp(matmul::kOp);
  const std::unique_ptr<Device> cpu_ = Must(test::OpenDevice("cpu"));
  probe::Random random_;
};

TEST_F(GroupedLt, IsToldTheProductThatWeMean) {
  StandInLt::copy = [](void* target, const void* source, size_t bytes, void*) {
    std::memcpy(target, source, bytes);
  };
  ExpectAsTheReference(*cpu_, {.prepare = std::bind_front(PrepareOnHost, kHopper)},
                       TakenEverywhere());
  ExpectAsTheReference(*cpu_, {.prepare = std::bind_front(PrepareOnHost, kBlackwell)},
                       TakenOnBlackwell());
}

TEST_F(GroupedLt, IsSetUpByAKernelAndPassesItsProbe_cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const auto gpu, "cuda");
  StandInLt::copy = [](void* target, const void* source, size_t bytes, void* stream) {
    cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream));
    cudaStreamSynchronize(static_cast<cudaStream_t>(stream));
  };
  const Variant variant = GroupedLtVariant(kBlackwell, StandInLt::Find);
  ExpectAsTheReference(*gpu, variant, TakenEverywhere());
  ExpectAsTheReference(*gpu, variant, TakenOnBlackwell());
  EXPECT_EQ(probe::Probe(*gpu, *cpu_, variant, {DType::kBF16, DType::kBF16}).reason, "");
}

TEST_F(GroupedLt, TakesOnlyWhatTheLibraryDocuments) {
  const GroupedChooser on_hopper = GroupedLtChooser(kHopper, StandInLt::Find);
  for (const MatmulSpec& spec : TakenOnBlackwell()) EXPECT_FALSE(on_hopper(ProblemOf(spec)).ok());
  const GroupedChooser choose = GroupedLtChooser(kBlackwell, StandInLt::Find);
  EXPECT_FALSE(choose(ProblemOf(TakenEverywhere()[0], DType::kF32)).ok());
  const MatmulSpec::Factor e5m2{true, DType::kE5M2}, blocked{true, DType::kE4M3, {{128, 128}}};
  for (const MatmulSpec& spec :
       {MatmulSpec{.m = {8}, .n = {12}, .k = {16}},
        {.m = {8}, .n = {8, 16, 8}, .k = {16}},
        {.m = {8}, .n = {8}, .k = {8, 16, 8}},
        {.m = {8}, .n = {16}, .k = {16}, .a = {false, DType::kE4M3}, .b = {false, DType::kE4M3}},
        {.m = {8}, .n = {8}, .k = {16}, .a = {false, DType::kE5M2}, .b = e5m2},
        {.m = {8}, .n = {8}, .k = {16}, .a = {false, DType::kE4M3}, .b = blocked}}) {
    EXPECT_FALSE(choose(ProblemOf(spec)).ok());
  }
}

TEST_F(GroupedLt, NeedsANewLibraryAndHopperOrBlackwell) {
  const auto unmet = [](int capability, int64_t minor) {
    const Platform platform{
        "", Cat("sm_", capability), capability, {{"cuBLASLt", Version(13, minor)}}};
    return GroupedLtVariant({.capability = capability}, nullptr).needs.Unmet(platform);
  };
  EXPECT_EQ(unmet(90, 3), "needs cuBLASLt 13.4.0 or later, and this is 13.3.0");
  EXPECT_EQ(unmet(90, 4), "");
  EXPECT_EQ(unmet(100, 3), "");
  EXPECT_NE(unmet(100, 2), "");
  EXPECT_NE(unmet(80, 9), "");
  EXPECT_NE(unmet(120, 9), "");

  const auto without_the_call = [](const char* name) {
    return std::strstr(name, "Grouped") != nullptr ? nullptr : StandInLt::Find(name);
  };
  EXPECT_ERROR(GroupedLtChooser(kHopper, without_the_call)(ProblemOf(TakenEverywhere()[0])),
               "cuBLASLt has no cublasLtGroupedMatrixLayoutInit");
}

}  // namespace
}  // namespace moe::cuda
