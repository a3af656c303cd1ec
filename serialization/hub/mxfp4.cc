#include "serialization/hub/mxfp4.h"

#include <utility>

#include "ops/defs/packed/ops.h"
#include "serialization/hub/block_fp8.h"
#include "serialization/hub/order.h"

namespace moe::hub {
namespace {

Status RequireBytes(const NamedTensor& tensor, const Dims& dims) {
  MOE_REQUIRE(tensor.dtype == DType::kU8 && tensor.dims == dims, "tensor ", Quoted(tensor.name),
              " is ", tensor.dtype, tensor.dims, ", but config.json asks for ", DType::kU8, dims);
  return OkStatus();
}

}  // namespace

StatusOr<StoredTensor> FromMxfp4(const HubTensor& wanted, const NamedTensor& blocks,
                                 const NamedTensor* scales, const std::optional<Scheme>& scheme) {
  const std::string label = Cat("tensor ", Quoted(blocks.name));
  MOE_REQUIRE(scheme.has_value() && scheme->packing == Packing::kMxfp4, label,
              " is MXFP4, but config.json has no such ", kQuantisationKey);
  MOE_REQUIRE(scales != nullptr, label, " is MXFP4, but ",
              Quoted(Cat(wanted.name, kBlockScalesSuffix)), " is missing");
  Dims dims = wanted.dims;
  if (wanted.order.transposed) std::swap(dims[1], dims[2]);
  MOE_RETURN_IF_ERROR(Within(label, defs::RequirePackable(Packing::kMxfp4, dims)));

  const Dims groups = scheme->ScaleDims(dims);
  MOE_RETURN_IF_ERROR(
      RequireBytes(blocks, {groups[0], groups[1], groups[2], GroupBytes(Packing::kMxfp4)}));
  MOE_RETURN_IF_ERROR(RequireBytes(*scales, groups));
  const Order order{.interleaved = wanted.order.interleaved};
  return TensorOf({*scheme, dims, InOurOrder(blocks, order), InOurOrder(*scales, order)});
}

}  // namespace moe::hub
