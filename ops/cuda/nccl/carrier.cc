#include "ops/cuda/nccl/carrier.h"

#include <atomic>
#include <bit>
#include <optional>
#include <vector>

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/nccl/marks.h"
#include "ops/cuda/nccl/session.h"
#include "ops/ranks/vigil.h"

namespace moe::cuda {
namespace {

constexpr Link kWithinMachine = {1.5e11, 2e-5, kNcclBlocks};
constexpr Link kBetweenMachines = {4e10, 4e-5, kNcclBlocks};
// For a stream to empty after an abort.
constexpr std::chrono::seconds kTimeToDrain{30};

uint64_t Load(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
CallSignature SignatureOf(const Stamp& stamp) { return std::bit_cast<CallSignature>(stamp); }
cudaStream_t Native(Stream& stream) { return CudaStream::QueueOf(stream).stream; }

StatusOr<bool> Idle(Stream& stream) {
  const cudaError_t state = cudaStreamQuery(Native(stream));
  if (state == cudaErrorNotReady) {
    cudaGetLastError();  // Or a later launch could report it.
    return false;
  }
  MOE_RETURN_IF_ERROR(Check(state, "running queued work"));
  return true;
}

class NcclCarrier final : public Carrier {
 public:
  NcclCarrier(Peers& peers, int ordinal, bool exact)
      : peers_(peers), self_(peers.self()), ordinal_(ordinal), exact_(exact) {}

  Status Start(Device& device, const NcclOptions& options) {
    MOE_ASSIGN_OR_RETURN(const NcclLibrary nccl, NcclLibrary::Open(options.library));
    MOE_ASSIGN_OR_RETURN(first_stream_, device.CreateStream(Priority::kHigh));
    if (options.lent_stream != nullptr) {
      lent_stream_.emplace(Queue{static_cast<cudaStream_t>(options.lent_stream),
                                 CudaStream::QueueOf(*first_stream_).chip},
                           /*owned=*/false);
    }
    Stream& stream = lent_stream_ ? *lent_stream_ : *first_stream_;
    MOE_RETURN_IF_ERROR(Allocate(device, stream));
    MOE_RETURN_IF_ERROR(peers_.Agree(
        CallSignature::Of(exact_ ? "choosing exact exchanges" : "choosing padded exchanges", 0)));
    MOE_ASSIGN_OR_RETURN(session_,
                         NcclSession::Open(nccl, peers_, ordinal_,
                                           static_cast<ncclComm_t>(options.lent_communicator)));
    // NCCL connects two ranks, and CUDA loads a kernel, on first use; a capture allows neither.
    Status status = peers_.Fail(Exchange(stream, {.op = "connecting NCCL", .step = -1}));
    status.Update(Await(stream));
    return status;
  }

  std::string_view transport() const override { return "nccl"; }
  Link link() const override {
    return self_.local_size == self_.size ? kWithinMachine : kBetweenMachines;
  }
  bool can_capture() const override { return !exact_; }
  Stream* lent_stream() override { return lent_stream_ ? &*lent_stream_ : nullptr; }

  Status Exchange(Stream& stream, const Transfer& transfer) override {
    const DeviceScope scope(ordinal_);
    const CallSignature call = CallSignature::Of(transfer);
    MOE_RETURN_IF_ERROR(Dissent());
    const Team team = TeamOf(transfer, self_.size);
    const int index = team.IndexOf(self_.rank);
    const int32_t* send_counts = nullptr;
    const int32_t* receive_counts = nullptr;
    if (exact_ && transfer.send_counts != nullptr) {
      MOE_RETURN_IF_ERROR(call.Failed(ReadCounts(stream, transfer)));
      send_counts = counts();
      receive_counts = counts() + self_.size;
      MOE_RETURN_IF_ERROR(peers_.Agree(call, send_counts, receive_counts, team));
    }

    MOE_RETURN_IF_ERROR(
        Check(MarkBegin(Native(stream), marks_, std::bit_cast<Stamp>(call)), "marking a transfer"));
    trades_.clear();
    AddTrades({.send = marks_.stamps + self_.rank,
               .receive = marks_.stamps,
               .rows = 1,
               .row_bytes = sizeof(Stamp),
               .broadcast = true},
              Team{self_.size, 1}, nullptr, nullptr);
    for (const Blocks& part : std::span(transfer.parts).first(transfer.part_count)) {
      AddTrades(part, team, send_counts, receive_counts);
      const auto own = BlockFor(part, index, send_counts);
      if (own.empty()) continue;
      MOE_RETURN_IF_ERROR(
          stream.Copy(BlockFrom(part, index, receive_counts).data(), own.data(), std::ssize(own)));
    }
    MOE_RETURN_IF_ERROR(session_->Queue(call, trades_, Native(stream)));
    return Check(MarkEnd(Native(stream), marks_), "marking a transfer");
  }

  Status Await(Stream& stream) override {
    const DeviceScope scope(ordinal_);
    Status status = peers_.Fail(Watch(stream));
    if (status.ok()) return status;
    Abort();
    if (!session_->owned()) {
      return Unavailable(status.message(), "; abort the lent NCCL communicator to free the GPU");
    }
    for (const Vigil vigil(kTimeToDrain); !Idle(stream).value_or(true); vigil.Pause()) {
      if (vigil.expired()) return Unavailable(status.message(), "; the GPU is still busy");
    }
    return status;
  }

  void Abort() override { session_->Abort(); }

 private:
  Status Allocate(Device& device, Stream& stream) {
    const int64_t device_bytes = sizeof(Tally) + self_.size * sizeof(Stamp);
    const int64_t pinned_bytes = sizeof(Logbook) + self_.size * sizeof(int32_t) * 2;
    MOE_ASSIGN_OR_RETURN(device_memory_, device.Allocate(device_bytes, Memory::kDevice));
    MOE_ASSIGN_OR_RETURN(pinned_memory_, device.Allocate(pinned_bytes, Memory::kStaging));
    marks_ = {.logbook = new (pinned_memory_.get()) Logbook(),
              .tally = reinterpret_cast<Tally*>(device_memory_.get()),
              .stamps = reinterpret_cast<Stamp*>(device_memory_.get() + sizeof(Tally)),
              .rank = self_.rank,
              .ranks = self_.size};
    trades_.reserve((Transfer().parts.size() + 1) * self_.size);
    return stream.Fill(device_memory_.get(), 0, device_bytes);
  }

  // In pinned memory: the rows sent to each rank, then those received.
  int32_t* counts() const { return reinterpret_cast<int32_t*>(marks_.logbook + 1); }

  Status ReadCounts(Stream& stream, const Transfer& transfer) {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    MOE_RETURN_IF_ERROR(Check(cudaStreamIsCapturing(Native(stream), &capture), "reading counts"));
    if (capture != cudaStreamCaptureStatusNone) {
      return Unsupported("an exact exchange waits for its counts, and cannot be captured");
    }
    const int64_t bytes = TeamOf(transfer, self_.size).size * SizeOf(DType::kI32);
    MOE_RETURN_IF_ERROR(stream.Copy(counts(), transfer.send_counts, bytes));
    MOE_RETURN_IF_ERROR(stream.Copy(counts() + self_.size, transfer.receive_counts, bytes));
    return Watch(stream);
  }

  void AddTrades(const Blocks& part, const Team& team, const int32_t* send_counts,
                 const int32_t* receive_counts) {
    for (int index = 0; index < team.size; ++index) {
      const int peer = team.Member(self_.rank, index);
      if (peer == self_.rank) continue;
      trades_.push_back(
          {peer, {BlockFor(part, index, send_counts), BlockFrom(part, index, receive_counts)}});
    }
  }

  // Polls until the stream is empty or the group has failed. Each transfer that begins or ends
  // starts the deadline afresh.
  Status Watch(Stream& stream) {
    uint64_t marks = Load(marks_.logbook->marks);
    for (Vigil vigil(peers_.deadline());; vigil.Pause()) {
      const StatusOr<bool> idle = Idle(stream);
      MOE_RETURN_IF_ERROR(peers_.failure());
      MOE_RETURN_IF_ERROR(Dissent());
      if (!idle.ok() || *idle) return idle.status();

      if (const uint64_t now = Load(marks_.logbook->marks); now != marks) {
        marks = now;
        vigil.NoteProgress();
      }
      if (!vigil.drowsy()) continue;
      const CallSignature call = SignatureOf(marks_.logbook->current);
      const bool in_transfer = marks % 2 == 1;
      // A peer's failure is left until it holds up a transfer, which the error can then name.
      if (in_transfer) {
        MOE_RETURN_IF_ERROR(peers_.Poll(call));
        MOE_RETURN_IF_ERROR(session_->Poll(call));
      }
      if (!vigil.expired()) continue;
      return call.Failed(
          Unavailable(in_transfer ? "a peer did not answer" : "the work after it did not finish",
                      " within ", Seconds(peers_.deadline())));
    }
  }

  // The error, if a peer has made another transfer than ours.
  Status Dissent() const {
    const uint64_t dissenter = Load(marks_.logbook->dissenter);
    if (dissenter == 0) return OkStatus();
    const CallSignature ours = SignatureOf(marks_.logbook->ours);
    return ours.Failed(Disagreement(self_.rank, ours, static_cast<int>(dissenter - 1),
                                    SignatureOf(marks_.logbook->theirs)));
  }

  Peers& peers_;
  Membership self_;
  int ordinal_;
  bool exact_;
  // Of the first transfer. NCCL remembers the stream that it last used, so this one is kept.
  std::unique_ptr<Stream> first_stream_;
  std::optional<CudaStream> lent_stream_;
  Buffer device_memory_;
  Buffer pinned_memory_;
  Marks marks_ = {};
  std::vector<NcclTrade> trades_;
  std::unique_ptr<NcclSession> session_;  // Last, so that it closes before the memory is freed.
};

}  // namespace

StatusOr<std::unique_ptr<Carrier>> OpenNcclCarrier(Peers& peers, Device& device,
                                                   const NcclOptions& options) {
  const DeviceInfo& info = device.info();
  MOE_REQUIRE(info.kind == "cuda", "NCCL cannot serve a ", info.kind, " device");
  const DeviceScope scope(info.ordinal);
  auto carrier = std::make_unique<NcclCarrier>(peers, info.ordinal, options.exact);
  MOE_RETURN_IF_ERROR(peers.Fail(carrier->Start(device, options)));
  return carrier;
}

}  // namespace moe::cuda
