#include "engine/host_tensor.h"

#include <algorithm>

namespace moe {

HostTensor HostTensor::Zeros(DType dtype, const Dims& dims) {
  return {dtype, dims, std::vector<std::byte>(dims.Count() * SizeOf(dtype))};
}

HostTensor HostTensor::Of(const Tensor& tensor, DType dtype) {
  HostTensor result = Zeros(dtype, tensor.dims);
  Convert(tensor.dtype, tensor.data, dtype, result.bytes.data(), tensor.dims.Count());
  return result;
}

Status CheckIndices(std::string_view name, const Tensor& tensor, int64_t limit,
                    std::string_view what) {
  MOE_REQUIRE(!IsFloat(tensor.dtype), name, " is ", tensor.dtype, ", expected int32 or int64");
  HostTensor wide = HostTensor::Of(tensor, DType::kI64);
  const std::span<const int64_t> indices = wide.elements<int64_t>();
  const auto bad =
      std::ranges::find_if(indices, [&](int64_t index) { return index < 0 || index >= limit; });
  MOE_REQUIRE(bad == indices.end(), what, " ", *bad, " (element ", bad - indices.begin(), " of ",
              name, ") is out of range, expected 0 to ", limit - 1);
  return OkStatus();
}

StatusOr<HostTensor> JoinShares(Communicator* ranks, int team_size, HostTensor share,
                                const Dims& dims) {
  if (ranks != nullptr && ranks->size() > team_size) {
    std::vector<std::byte> all(share.bytes.size() * ranks->size());
    MOE_RETURN_IF_ERROR(ranks->AllGather("gathering results", share.bytes, all));
    const int64_t size = std::ssize(share.bytes);
    for (int team = 1; team_size > 1 && team < ranks->size() / team_size; ++team)
      std::copy_n(all.begin() + team * team_size * size, size, all.begin() + team * size);
    share.bytes = std::move(all);
  }
  share.dims = dims;
  share.bytes.resize(dims.Count() * SizeOf(share.dtype));
  return share;
}

}  // namespace moe
