#include "ops/cuda/cuda_stream.h"

#include <nvtx3/nvToolsExt.h>

#include <array>

#include "absl/cleanup/cleanup.h"

namespace moe::cuda {
namespace {

struct CudaRecording : Recording {
  explicit CudaRecording(cudaGraphExec_t executable) : graph(executable) {}
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
};

thread_local bool thread_captures = false;

cudaEvent_t Native(Event& event) { return static_cast<CudaEvent&>(event).native(); }

}  // namespace

StatusOr<std::unique_ptr<CudaEvent>> CudaEvent::Create(unsigned flags) {
  cudaEvent_t event = nullptr;
  MOE_RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&event, flags), "creating an event"));
  return std::make_unique<CudaEvent>(event);
}

StatusOr<double> CudaTimestamp::SecondsSince(const Timestamp& other) const {
  cudaEvent_t start = static_cast<const CudaTimestamp&>(other).event_->native();
  float milliseconds = 0;
  MOE_RETURN_IF_ERROR(
      Check(cudaEventElapsedTime(&milliseconds, start, event_->native()), "reading a timer"));
  return milliseconds / 1e3;
}

CudaStream::~CudaStream() {
  if (!owned_) return;
  const DeviceScope scope(queue_.chip.ordinal);
  cudaStreamSynchronize(queue_.stream);
  cudaStreamDestroy(queue_.stream);
}

bool CudaStream::ThreadCaptures() { return thread_captures; }

Status CudaStream::Launch(const Kernel& kernel, const Call& call) {
  const DeviceScope scope(queue_.chip.ordinal);
  return kernel.launch(*this, call);
}

Status CudaStream::Copy(void* target, const void* source, int64_t bytes) {
  const DeviceScope scope(queue_.chip.ordinal);
  return Check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, queue_.stream), "copying");
}

Status CudaStream::Fill(void* target, uint8_t byte, int64_t bytes) {
  const DeviceScope scope(queue_.chip.ordinal);
  return Check(cudaMemsetAsync(target, byte, bytes, queue_.stream), "filling memory");
}

Status CudaStream::Record(Event& event) {
  const DeviceScope scope(queue_.chip.ordinal);
  return Check(cudaEventRecord(Native(event), queue_.stream), "recording an event");
}

Status CudaStream::Wait(Event& event) {
  const DeviceScope scope(queue_.chip.ordinal);
  return Check(cudaStreamWaitEvent(queue_.stream, Native(event)), "waiting for an event");
}

Status CudaStream::Synchronize() {
  const DeviceScope scope(queue_.chip.ordinal);
  return Check(cudaStreamSynchronize(queue_.stream), "running queued work");
}

Status CudaStream::Stamp(Timestamp& timestamp) {
  return Record(static_cast<CudaTimestamp&>(timestamp).event());
}

void CudaStream::BeginRange(std::string_view name) {
  std::array<char, 64> terminated{};
  name.copy(terminated.data(), terminated.size() - 1);
  nvtxRangePushA(terminated.data());
}

void CudaStream::EndRange() { nvtxRangePop(); }

StatusOr<std::unique_ptr<Recording>> CudaStream::Capture(const std::function<Status()>& queue) {
  const DeviceScope scope(queue_.chip.ordinal);
  // Thread-local, so that the host's other threads may go on allocating.
  MOE_RETURN_IF_ERROR(Check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal),
                            "starting a capture"));
  cudaGraph_t graph = nullptr;
  Owned<cudaGraph_t, cudaGraphDestroy> owned_graph;
  cudaError_t ended = cudaSuccess;
  Status status = [&] {
    thread_captures = true;
    // Also when the host runs out of memory, or the stream would go on capturing.
    const absl::Cleanup end = [&] {
      thread_captures = false;
      ended = cudaStreamEndCapture(queue_.stream, &graph);
      owned_graph.reset(graph);
    };
    return queue();
  }();
  status.Update(Check(ended, "capturing"));
  MOE_RETURN_IF_ERROR(status);

  // Without the flag every node would take the priority of the stream that replays it.
  cudaGraphExec_t executable = nullptr;
  MOE_RETURN_IF_ERROR(Check(
      cudaGraphInstantiateWithFlags(&executable, graph, cudaGraphInstantiateFlagUseNodePriority),
      "instantiating a graph"));
  auto recording = std::make_unique<CudaRecording>(executable);
  MOE_RETURN_IF_ERROR(Check(cudaGraphUpload(executable, queue_.stream), "uploading a graph"));
  return recording;
}

Status CudaStream::Replay(const Recording& recording) {
  const DeviceScope scope(queue_.chip.ordinal);
  return Check(
      cudaGraphLaunch(static_cast<const CudaRecording&>(recording).graph.get(), queue_.stream),
      "replaying a graph");
}

}  // namespace moe::cuda
