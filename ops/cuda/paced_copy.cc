#include "ops/cuda/paced_copy.h"

#include "ops/cuda/cuda_stream.h"

namespace moe::cuda {

Status QueuePacedCopy(Stream& stream, const Call& call, int multiprocessors, double seconds) {
  const Queue& queue = CudaStream::QueueOf(stream);
  const DeviceScope scope(queue.chip.ordinal);
  return Check(PacedCopy(queue, call, multiprocessors, seconds), "launching a kernel");
}

}  // namespace moe::cuda
