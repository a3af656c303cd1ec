#include "ops/cuda/bench/contender.h"
#include "ops/cuda/bench/kernels.h"
#include "ops/cuda/cuda_stream.h"

namespace moe::cuda {
namespace {

class TileContender final : public Contender {
 public:
  TileContender(const tiles::DeviceContext& context, int shared_bytes)
      : context_(context), shared_bytes_(shared_bytes) {}

  Status Queue(Stream& stream, const CollectiveTrial& trial) override {
    const auto& queue = CudaStream::QueueOf(stream);
    const DeviceScope scope(queue.chip.ordinal);
    return Check(QueueTrial(queue.stream, context_, trial, shared_bytes_), "launching a kernel");
  }

 private:
  tiles::DeviceContext context_;
  int shared_bytes_;
};

}  // namespace

StatusOr<std::unique_ptr<Contender>> OpenTileContender(SymmetricHeap& heap, Device& device) {
  const int ordinal = device.info().ordinal;
  const DeviceScope scope(ordinal);
  int whole = 0;
  MOE_RETURN_IF_ERROR(
      Check(cudaDeviceGetAttribute(&whole, cudaDevAttrMaxSharedMemoryPerMultiprocessor, ordinal),
            "describing the GPU"));
  // It is never used, but keeps a second block off the multiprocessor.
  const int shared_bytes = whole / 2 + 1;
  MOE_RETURN_IF_ERROR(Check(LoadTrialKernels(shared_bytes), "loading kernels"));
  MOE_ASSIGN_OR_RETURN(const auto context, heap.NewContext({heap.size()}, {}));
  return std::make_unique<TileContender>(context, shared_bytes);
}

}  // namespace moe::cuda
