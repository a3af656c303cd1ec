#include "engine/api/conversions.h"

#include <array>

#include "engine/api/boundary.h"
#include "engine/api/handles.h"
#include "engine/gemm.h"
#include "ops/defs/routing.h"
#include "serialization/quantisation.h"

namespace moe::api {
namespace {

constexpr std::array kDTypes = {DType::kF32, DType::kBF16, DType::kF16,  DType::kI32,
                                DType::kI64, DType::kE4M3, DType::kE5M2, DType::kU8};
// More than an address space holds, and far from overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

StatusOr<DType> ToDType(DLDataType given) {
  MOE_REQUIRE(given.lanes == 1, "has ", given.lanes, " lanes, expected 1");
  for (const DType dtype : kDTypes) {
    const DLDataType known = ToDlpack(dtype);
    if (known.code == given.code && known.bits == given.bits) return dtype;
  }
  return InvalidArgument("has DLPack type code ", int{given.code}, " with ", int{given.bits},
                         " bits, expected f32, bf16, f16, int32, int64, uint8, E4M3 or E5M2");
}

Status CheckDevice(const DLDevice& given, DLDevice expected) {
  // A C caller may store any number here, which the enum need not be able to hold.
  int type = 0;
  std::memcpy(&type, &given.device_type, sizeof type);
  if (expected.device_type == kDLCPU) {
    MOE_REQUIRE(type == kDLCPU || type == kDLCUDAHost, "is on DLPack device type ", type,
                ", expected the CPU");
  } else {
    MOE_REQUIRE(
        type == kDLCUDAManaged || (type == kDLCUDA && given.device_id == expected.device_id),
        "is on DLPack device type ", type, ", number ", given.device_id,
        ", expected cuda:", expected.device_id);
  }
  return OkStatus();
}

StatusOr<Dims> DenseDims(const DLTensor& tensor, DType dtype) {
  MOE_REQUIRE(tensor.ndim >= 0 && tensor.ndim <= kMaxRank, "has rank ", tensor.ndim,
              ", expected 0 to ", kMaxRank);
  MOE_REQUIRE(tensor.shape != nullptr || tensor.ndim == 0, "has a NULL shape");
  const Dims dims(std::span<const int64_t>(tensor.shape, tensor.ndim));
  int64_t room = kMaxBytes / SizeOf(dtype);
  for (const int64_t extent : dims) {
    MOE_REQUIRE(extent >= 0, "has a negative extent: ", dims);
    MOE_REQUIRE(extent <= room, "is too large: ", dims);
    room /= std::max<int64_t>(extent, 1);
  }
  if (tensor.strides == nullptr || dims.Count() == 0) return dims;
  for (int axis = 0; axis < dims.rank(); ++axis) {
    MOE_REQUIRE(dims[axis] == 1 || tensor.strides[axis] == dims.Count(axis + 1), "has a stride of ",
                tensor.strides[axis], " on axis ", axis, " of ", dims,
                ", expected a dense row-major tensor");
  }
  return dims;
}

StatusOr<Allocator> ToAllocator(const moe_allocator* given) {
  if (given == nullptr) return Allocator();
  MOE_READ_STRUCT("moe_allocator", given);
  MOE_REQUIRE(given->allocate != nullptr && given->free != nullptr,
              "an allocator needs both allocate and free");
  return [hooks = *given](const DeviceInfo& info, int64_t bytes) -> StatusOr<Buffer> {
    const DLDevice device = ToDlpack(info);
    // Made first, since making it may throw.
    Buffer memory(nullptr, [=](std::byte* start) { hooks.free(hooks.user, device, start, bytes); });
    memory.reset(
        static_cast<std::byte*>(hooks.allocate(hooks.user, device, bytes, kBufferAlignment)));
    if (memory == nullptr) return OutOfMemory("the caller's allocator has no memory");
    MOE_REQUIRE(reinterpret_cast<uintptr_t>(memory.get()) % kBufferAlignment == 0,
                "the caller's allocator gave memory that is not aligned to ", kBufferAlignment,
                " bytes");
    return memory;
  };
}

StatusOr<Tensor> ToTensor(const DLTensor* given, DLDevice device) {
  MOE_REQUIRE(given != nullptr, "is NULL");
  MOE_RETURN_IF_ERROR(CheckDevice(given->device, device));
  Tensor tensor;
  MOE_ASSIGN_OR_RETURN(tensor.dtype, ToDType(given->dtype));
  MOE_ASSIGN_OR_RETURN(tensor.dims, DenseDims(*given, tensor.dtype));
  if (tensor.dims.Count() == 0) return tensor;
  MOE_REQUIRE(given->data != nullptr, "has NULL data");
  MOE_REQUIRE(given->byte_offset <= kMaxBytes, "has a byte_offset of ", given->byte_offset,
              ", which is past any memory");
  tensor.data = static_cast<std::byte*>(given->data) + given->byte_offset;
  return tensor;
}

}  // namespace

StatusOr<TargetOptions> ToTargetOptions(const moe_target* target) {
  MOE_ASSIGN_OR_RETURN(const moe_target given, OrDefaults("moe_target", target));
  MOE_REQUIRE(given.dtype == MOE_BF16 || given.dtype == MOE_F32, "dtype is ", given.dtype,
              ", expected MOE_BF16 or MOE_F32");
  MOE_REQUIRE(given.overlap == MOE_OVERLAP_AUTO || given.overlap == MOE_OVERLAP_OFF, "overlap is ",
              given.overlap, ", expected MOE_OVERLAP_AUTO or MOE_OVERLAP_OFF");
  MOE_REQUIRE(given.chunks >= 0 && given.chunks <= kMaxChunks, "chunks is ", given.chunks,
              ", expected 0 (the cost model's choice) to ", kMaxChunks);
  MOE_REQUIRE(given.chunks <= 1 || given.overlap == MOE_OVERLAP_AUTO, "chunks is ", given.chunks,
              ", but overlap is off");
  MOE_REQUIRE_ARRAY(given.expert_ranks, given.expert_count);
  MOE_REQUIRE(given.expert_count <= kMaxExperts, "expert_count is ", given.expert_count,
              ", expected at most ", kMaxExperts);
  MOE_REQUIRE(given.tensor_parallel >= 0 && given.tensor_parallel <= kMaxRanks,
              "tensor_parallel is ", given.tensor_parallel, ", expected 1 to ", kMaxRanks);
  MOE_REQUIRE(given.expert_replicas >= 0 && given.expert_replicas <= kMaxExperts,
              "expert_replicas is ", given.expert_replicas, ", expected 0 to ", kMaxExperts);
  MOE_REQUIRE(given.expert_replicas == 0 || given.balance_experts != 0,
              "expert_replicas needs balance_experts");
  TargetOptions options{
      .dtype = given.dtype == MOE_F32 ? DType::kF32 : DType::kBF16,
      .threads = given.threads,
      .overlap = {.enabled = given.overlap == MOE_OVERLAP_AUTO, .chunks = given.chunks}};
  options.expert_ranks.assign(given.expert_ranks, given.expert_ranks + given.expert_count);
  if (given.group != nullptr) options.ranks = given.group->communicator;
  if (given.device != nullptr) options.device = given.device;
  if (given.kernels != nullptr) options.kernels = given.kernels;
  MOE_ASSIGN_OR_RETURN(options.allocator, ToAllocator(given.allocator));
  options.writable_weights = given.writable_weights != 0;
  if (given.probes != nullptr) options.probes.mode = given.probes;
  if (given.cache != nullptr) options.probes.cache = given.cache;
  options.probes.stream = given.stream;
  if (given.balance_experts != 0) options.expert_replicas = given.expert_replicas;
  options.tensor_ranks = std::max(1, static_cast<int>(given.tensor_parallel));
  return options;
}

StatusOr<Target> OpenLoneTarget(const moe_target* target, std::string_view user) {
  MOE_ASSIGN_OR_RETURN(const TargetOptions options, ToTargetOptions(target));
  if (options.ranks == nullptr) return Target::Open(options);
  return Unsupported(user, " runs on one rank, and its target has a group");
}

Communicator* RanksOf(const moe_target* target) {
  const bool whole =
      target != nullptr && CheckStructSize("", target->struct_size, kFirstSize<moe_target>).ok();
  return whole && target->group != nullptr ? target->group->communicator.get() : nullptr;
}

Progress ToProgress(moe_progress_callback callback, void* user) {
  if (callback == nullptr) return {};
  return [=](int64_t done, int64_t total) { return callback(user, done, total) == 0; };
}

StatusOr<MoeConfig> ToMoeConfig(const moe_layer_options* options) {
  MOE_READ_STRUCT("moe_layer_options", options);
  MOE_REQUIRE(options->score == MOE_SOFTMAX || options->score == MOE_SIGMOID, "score is ",
              options->score, ", expected MOE_SOFTMAX or MOE_SIGMOID");
  return MoeConfig{.experts = options->experts,
                   .top_k = options->top_k,
                   .width = options->width,
                   .score = options->score == MOE_SIGMOID ? "sigmoid" : "softmax",
                   .renormalise = options->raw_scores == 0,
                   .scale = options->scale == 0 ? 1 : options->scale};
}

StatusOr<LayerOptions> QuantisationOf(const moe_layer_options* options) {
  MOE_READ_STRUCT("moe_layer_options", options);
  if (options->quantisation == nullptr) return LayerOptions{};
  MOE_ASSIGN_OR_RETURN(const Scheme* scheme, SchemeNamed(options->quantisation));
  return LayerOptions{.fp8 = !scheme->packing, .packing = scheme->packing};
}

StatusOr<Tensor> FromDlpack(std::string_view name, const DLTensor* tensor, DLDevice device) {
  StatusOr<Tensor> result = ToTensor(tensor, device);
  if (result.ok()) return result;
  return InvalidArgument("tensor ", Quoted(name), " ", result.status().message());
}

StatusOr<Tensor> OptionalFromDlpack(std::string_view name, const DLTensor* tensor,
                                    DLDevice device) {
  return tensor == nullptr ? Tensor{} : FromDlpack(name, tensor, device);
}

StatusOr<NamedViews> ToHostViews(const moe_named_tensor* tensors, size_t count) {
  MOE_REQUIRE_ARRAY(tensors, count);
  NamedViews views;
  for (const auto& [name, tensor] : std::span(tensors, count)) {
    MOE_REQUIRE(name != nullptr, "a tensor's name is NULL");
    MOE_REQUIRE(!views.contains(name), "tensor ", Quoted(name), " is given twice");
    MOE_ASSIGN_OR_RETURN(views[name], FromDlpack(name, &tensor, {kDLCPU, 0}));
  }
  return views;
}

DLDataType ToDlpack(DType dtype) {
  if (dtype == DType::kE4M3) return {MOE_DL_E4M3, 8, 1};
  if (dtype == DType::kE5M2) return {MOE_DL_E5M2, 8, 1};
  if (dtype == DType::kU8) return {kDLUInt, 8, 1};
  const DLDataTypeCode floating = dtype == DType::kBF16 ? kDLBfloat : kDLFloat;
  return {static_cast<uint8_t>(IsFloat(dtype) ? floating : kDLInt),
          static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

DLDevice ToDlpack(const DeviceInfo& device) {
  return {device.kind == "cuda" ? kDLCUDA : kDLCPU, device.ordinal};
}

}  // namespace moe::api
