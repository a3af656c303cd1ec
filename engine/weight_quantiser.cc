#include "engine/weight_quantiser.h"

#include "engine/lent_memory.h"
#include "graph/builder.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/packed/codec.h"
#include "ops/defs/packed/ops.h"
#include "scheduler/executor.h"

namespace moe {
namespace {

constexpr std::array kQuantiserOperands = {"weights", "codes", "scales"};

void PackOnHost(Packing packing, const Tensor& weights, const Tensor& codes, const Tensor& scales) {
  std::array<float, kPackedGroup> values{};
  for (int64_t group = 0; group < scales.dims.Count(); ++group) {
    Convert(weights.dtype, weights.as<std::byte>() + group * kPackedGroup * SizeOf(weights.dtype),
            DType::kF32, values.data(), kPackedGroup);
    std::byte* const scale = scales.as<std::byte>() + group * SizeOf(scales.dtype);
    ChooseScales(packing, values, scale);
    PackCodes(packing, values, scale, codes.as<std::byte>() + group * GroupBytes(packing));
  }
}

}  // namespace

StatusOr<WeightQuantiser> WeightQuantiser::Create(const Target& target, const Dims& dims,
                                                  std::optional<Packing> packing) {
  WeightQuantiser quantiser;
  const std::vector<TensorType> results = defs::QuantisedWeights(dims);
  quantiser.types_ = {TensorType{target.dtype, dims}, results[0], results[1]};
  quantiser.on_host_ = target.device->info().shares_host_memory;
  quantiser.packing_ = packing;
  if (packing) {
    const defs::PackedTypes packed = defs::PackedTypesOf(*packing, dims);
    quantiser.types_ = {quantiser.types_[0], packed.codes, packed.scales};
  }
  if (dims[0] == 0 || packing) return quantiser;

  Graph graph{.activation = target.dtype};
  for (size_t i = 0; i < kQuantiserOperands.size(); ++i) {
    graph.Add({kQuantiserOperands[i], i == 0 ? Role::kInput : Role::kOutput, quantiser.types_[i]});
  }
  MOE_ASSIGN_OR_RETURN(graph.nodes.emplace_back(), MakeNode("quantise_weights", {0}, {1, 2}));
  MOE_ASSIGN_OR_RETURN(quantiser.plan_, target.Imagine(1, {}).MakePlan(graph, {}));
  if (quantiser.plan_.arena_bytes > 0 && !quantiser.on_host_) {
    return Internal("quantise_weights needs a workspace on the device");
  }
  return quantiser;
}

Status WeightQuantiser::Run(const Tensor& weights, const Tensor& codes, const Tensor& scales,
                            Stream& stream) const {
  if (packing_ && !on_host_) {
    return Unsupported(NameOf(*packing_),
                       " weights are packed by a layer on the CPU, not on a GPU");
  }
  const std::array operands = {&weights, &codes, &scales};
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = *operands[i];
    const char* name = kQuantiserOperands[i];
    MOE_REQUIRE(tensor.dtype == types_[i].dtype && tensor.dims == types_[i].dims, name, " is ",
                tensor.dtype, tensor.dims, ", expected ", types_[i]);
    const int64_t alignment = on_host_ ? SizeOf(tensor.dtype) : kVectorBytes;
    MOE_REQUIRE(reinterpret_cast<uintptr_t>(tensor.data) % alignment == 0, name,
                " needs data that is aligned to ", alignment, " bytes");
    for (size_t earlier = 0; earlier < i; ++earlier) {
      MOE_REQUIRE(!Intersect(BytesOf(tensor), BytesOf(*operands[earlier])), name, " overlaps ",
                  kQuantiserOperands[earlier]);
    }
  }
  if (weights.bytes() == 0) return OkStatus();
  if (packing_) {
    MOE_RETURN_IF_ERROR(stream.Synchronize());
    PackOnHost(*packing_, weights, codes, scales);
    return OkStatus();
  }
  const std::array addresses = {weights.data, codes.data, scales.data};
  if (!on_host_) return Executor().Run(plan_, {addresses, nullptr, plan_.bucket}, stream);

  std::vector<std::byte> scratch(plan_.arena_bytes + kBufferAlignment);
  std::byte* const arena = AlignedStart(scratch, plan_.arena_bytes);
  Status status = Executor().Run(plan_, {addresses, arena, plan_.bucket}, stream);
  status.Update(stream.Synchronize());
  return status;
}

}  // namespace moe
