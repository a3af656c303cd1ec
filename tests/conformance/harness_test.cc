// The harness must catch each kind of fault that it claims to. These are planted in the add op.

#include "tests/conformance/harness.h"

#include <gtest/gtest.h>

#include <cstring>

#include "ops/cpu/cpu_device.h"
#include "tests/support/status.h"

namespace moe::conformance {
namespace {

using test::Must;
using testing::HasSubstr;

// What the harness reports when `fault` runs after each launch of the reference.
std::string ReportOn(const std::function<void(const Call&)>& fault, bool supported = true) {
  const std::unique_ptr<Device> device = Must(cpu::OpenDevice(1));
  const auto prepare = [&](const Problem& problem) {
    const Kernel sound = Must(device->kernels().VariantsOf("add").back().prepare(problem));
    return Kernel{[sound, &fault](Stream& stream, const Call& call) {
      const Status status = sound.launch(stream, call);
      fault(call);
      return status;
    }};
  };
  const Variant planted{.op = "add",
                        .name = "planted",
                        .supports = [&](const Problem&) { return supported; },
                        .prepare = prepare};

  std::string report;
  Harness harness(*FindOp("add"), {{device.get(), &planted}},
                  [&](const std::string& line) { report += line + "\n"; });
  Random random;
  harness.Run({"small", {ByToken(random.Values({3, 8})), ByToken(random.Values({3, 8}))}});
  harness.Finish();
  return report;
}

std::byte* RowOf(const Tensor& tensor, int64_t row) {
  return tensor.as<std::byte>() + row * tensor.columns() * SizeOf(tensor.dtype);
}

TEST(Harness, PassesASoundVariant) {
  EXPECT_EQ(ReportOn([](const Call&) {}), "");
}

TEST(Harness, NamesTheWrongRow) {
  const std::string report =
      ReportOn([](const Call& call) { std::memset(RowOf(call.outputs[0], 1), 0, 4); });
  EXPECT_THAT(report, HasSubstr("add, variant planted, case small (bf16 x bf16, exact)"));
  EXPECT_THAT(report, HasSubstr("sum: 1 of 3 rows are wrong, from 1 to 1; the worst is row 1"));
}

TEST(Harness, SeesDirtInAResult) {
  const auto from_workspace = [](const Call& call) {
    std::memcpy(call.outputs[0].data, call.workspace, 4);
  };
  EXPECT_THAT(ReportOn(from_workspace), HasSubstr("nan, expected"));
}

TEST(Harness, SeesStrayWrites) {
  const auto write_at = [](auto address) {
    return ReportOn([=](const Call& call) { *address(call) = std::byte{1}; });
  };
  EXPECT_THAT(write_at([](const Call& call) { return RowOf(call.outputs[0], -1); }),
              HasSubstr("wrote before sum"));
  EXPECT_THAT(write_at([](const Call& call) { return RowOf(call.outputs[0], 3); }),
              HasSubstr("wrote row 3, column 0 of sum, which is [4, 8] with 3 live rows"));
  EXPECT_THAT(write_at([](const Call& call) { return RowOf(call.inputs[1], 3); }),
              HasSubstr("of the input b"));
  EXPECT_THAT(write_at([](const Call& call) { return static_cast<std::byte*>(call.workspace); }),
              HasSubstr("wrote past its workspace"));
}

TEST(Harness, SeesOneBitChangeBetweenLaunches) {
  int launches = 0;
  EXPECT_THAT(
      ReportOn([&](const Call& call) { *RowOf(call.outputs[0], 2) ^= std::byte(++launches % 2); }),
      HasSubstr("two launches differ in sum, first in row 2"));
}

TEST(Harness, SeesAVariantThatMetNoCase) {
  EXPECT_THAT(ReportOn([](const Call&) {}, /*supported=*/false), HasSubstr("met no case"));
}

}  // namespace
}  // namespace moe::conformance
