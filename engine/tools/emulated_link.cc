#include "engine/tools/emulated_link.h"

#include <chrono>
#include <cstring>
#include <thread>

#ifdef MOE_CUDA
#include "ops/cuda/paced_copy.h"
#include "ops/cuda/peer/delivery.h"
#include "ops/cuda/peer/loopback.h"
#endif

namespace moe::tools {
namespace {

constexpr double kLatencySeconds = 5e-6;
constexpr int kMultiprocessors = 8;

class EmulatedLink : public Communicator {
 public:
  EmulatedLink(bool on_host, int ranks, double bytes_per_second)
      : on_host_(on_host),
        ranks_(ranks),
        link_{bytes_per_second, kLatencySeconds, on_host ? 0 : kMultiprocessors} {}

  int rank() const override { return 0; }
  int size() const override { return ranks_; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 1; }
  std::string_view transport() const override { return "emulated"; }
  Link link() const override { return link_; }
  bool can_capture() const override { return true; }

  Status AllGather(std::string_view /*what*/, std::span<const std::byte> mine,
                   std::span<std::byte> all) override {
    for (int rank = 0; rank < ranks_; ++rank)
      std::ranges::copy(mine, all.begin() + rank * std::ssize(mine));
    return OkStatus();
  }
  Status Attach(std::shared_ptr<Device> /*device*/) override { return OkStatus(); }
  Status Await(Stream& stream) override { return stream.Synchronize(); }
  void Abort(const Status& /*cause*/) override {}

  Status Exchange(Stream& stream, const Transfer& transfer) override {
    Call call;
    for (int i = 0; i < transfer.part_count; ++i) {
      const Blocks& blocks = transfer.parts[i];
      // A broadcast block is first repeated for each rank, and then travels in place.
      for (int rank = 0; blocks.broadcast && rank < ranks_; ++rank) {
        MOE_RETURN_IF_ERROR(
            stream.Copy(static_cast<std::byte*>(blocks.receive) + rank * blocks.bytes(),
                        blocks.send, blocks.bytes()));
      }
      const Dims halves{ranks_ * blocks.bytes() / 2};
      call.inputs[i] = {blocks.broadcast ? blocks.receive : const_cast<void*>(blocks.send),
                        DType::kBF16, halves};
      call.outputs[i] = {blocks.receive, DType::kBF16, halves};
    }
#ifdef MOE_CUDA
    if (!on_host_) return cuda::QueuePacedCopy(stream, call, kMultiprocessors, Seconds(call));
#endif
    return stream.Launch(host_copy_, call);
  }

 private:
  double Seconds(const Call& call) const {
    double bytes = 0;
    for (const Tensor& part : call.inputs) bytes += part.bytes();
    return link_.latency_seconds + bytes * (ranks_ - 1) / ranks_ / link_.bytes_per_second;
  }

  [[maybe_unused]] bool on_host_;
  int ranks_;
  Link link_;
  Kernel host_copy_{[this](Stream&, const Call& call) {
    const auto due =
        std::chrono::steady_clock::now() + std::chrono::duration<double>(Seconds(call));
    for (int i = 0; call.inputs[i].present(); ++i)
      std::memmove(call.outputs[i].data, call.inputs[i].data, call.inputs[i].bytes());
    std::this_thread::sleep_until(due);
    return OkStatus();
  }};
};

#ifdef MOE_CUDA
class EmulatedPeers final : public EmulatedLink {
 public:
  EmulatedPeers(int ranks, double bytes_per_second)
      : EmulatedLink(/*on_host=*/false, ranks, bytes_per_second) {}

  Status Start(int ordinal) {
    Link wire = link();
    wire.latency_seconds = kLatencySeconds;
    MOE_ASSIGN_OR_RETURN(loopback_, cuda::peer::Loopback::Create(ordinal, size(), wire));
    return OkStatus();
  }

  Link link() const override {
    Link link = EmulatedLink::link();
    link.latency_seconds += kSignallingSeconds;
    link.multiprocessors = cuda::peer::MultiprocessorsFor(link.bytes_per_second);
    link.peer_memory = true;
    return link;
  }
  std::chrono::milliseconds deadline() const override { return std::chrono::seconds(1); }
  Status Exchange(Stream& stream, const Transfer& transfer) override {
    return loopback_->Exchange(stream, transfer);
  }
  Status Poll() override { return loopback_->Poll(); }

 private:
  static constexpr double kSignallingSeconds = 1e-5;  // What the two kernels add, as measured.

  std::unique_ptr<cuda::peer::Loopback> loopback_;
};
#endif

}  // namespace

StatusOr<std::unique_ptr<Communicator>> EmulateLink(const Device& device, int ranks,
                                                    double bytes_per_second,
                                                    [[maybe_unused]] bool padded) {
#ifdef MOE_CUDA
  if (device.info().kind == "cuda" && !padded && ranks <= tiles::kMaxRanks) {
    auto peers = std::make_unique<EmulatedPeers>(ranks, bytes_per_second);
    MOE_RETURN_IF_ERROR(peers->Start(device.info().ordinal));
    return peers;
  }
#endif
  return std::make_unique<EmulatedLink>(device.info().shares_host_memory, ranks, bytes_per_second);
}

}  // namespace moe::tools
