#include "ops/cuda/heap/filler.h"

#include <map>
#include <mutex>

namespace moe::cuda {

StatusOr<std::shared_ptr<const Filler>> Filler::Of(int ordinal) {
  static std::mutex mutex;
  static auto* const fillers = new std::map<int, std::weak_ptr<const Filler>>;
  const std::lock_guard lock(mutex);
  if (auto filler = (*fillers)[ordinal].lock()) return filler;
  cudaStream_t stream = nullptr;
  MOE_RETURN_IF_ERROR(
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  auto filler = std::make_shared<const Filler>(stream);
  (*fillers)[ordinal] = filler;
  return filler;
}

Status Filler::Fill(void* target, const void* bytes, int64_t count) const {
  cudaStream_t stream = stream_.get();
  MOE_RETURN_IF_ERROR(Check(bytes == nullptr
                                ? cudaMemsetAsync(target, 0, count, stream)
                                : cudaMemcpyAsync(target, bytes, count, cudaMemcpyDefault, stream),
                            "filling memory"));
  return Check(cudaStreamSynchronize(stream), "filling memory");
}

}  // namespace moe::cuda
