#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/peer/copying.cuh"
#include "ops/cuda/peer/waves.cuh"

namespace moe::cuda::peer {
namespace {

using tiles::Cause;

// Each has a piece in flight, and together they cover a link's latency.
constexpr int kSendWarps = 24;
constexpr int kSendThreads = kSendWarps * kWarp;

struct Shared {
  std::byte* targets[kParts][tiles::kMaxRanks];
  int32_t rows[tiles::kMaxRanks];
  WaveOrder order;
  Throttle throttle;
  int rows_taken;
  int writers_done;
};

__device__ bool Differ(const Terms& a, const Terms& b) {
  bool differ = a.landing_bytes != b.landing_bytes || a.waves != b.waves || a.rows != b.rows;
  for (int word = 0; word < Stamp::kWords; ++word)
    differ |= a.call.words[word] != b.call.words[word];
  return differ;
}

__device__ Terms TermsWith(const Delivery& d, int64_t rows) {
  return {d.terms.call, d.terms.landing_bytes, d.terms.waves, rows};
}

// The thread for `peer` reads the counts, and in block 0 invites it. False on failure.
__device__ bool Open(const Delivery& d, int peer, Word transfer, Shared& shared) {
  const int sent = d.send_counts ? d.send_counts[peer] : 0;
  const int expected = d.send_counts ? d.receive_counts[peer] : 0;
  if (!Healthy(d.signals.context)) return false;
  shared.rows[peer] = sent;
  if (min(sent, expected) < 0 || max(sent, expected) > d.most_rows)
    return Fail(d.signals.context, Cause::kBadCounts, peer);
  if (blockIdx.x != 0) return true;
  Invitation invitation{TermsWith(d, d.send_counts ? expected : -1)};
  for (int part = 0; part < kParts; ++part)
    invitation.offsets[part] = d.windows[part].offset + peer * d.windows[part].stride;
  d.signals.Invite(peer, invitation, transfer);
  return true;
}

// The same thread learns where `peer` wants its rows. False on failure.
__device__ bool Accept(const Delivery& d, int peer, Word transfer, Shared& shared) {
  const tiles::DeviceContext& context = d.signals.context;
  const Invitation* invitation = d.signals.AwaitInvitation(peer, transfer);
  if (invitation == nullptr) return false;
  for (int part = 0; part < kParts; ++part)
    shared.targets[part][peer] = d.landing.bases[peer] + invitation->offsets[part];
  const Terms ours = TermsWith(d, d.send_counts ? shared.rows[peer] : -1);
  if (!Differ(ours, invitation->terms)) return true;
  if (tiles::Claim(&d.signals.desk->dissented, 1)) {
    d.logbook->ours = ours;
    d.logbook->theirs = invitation->terms;
    tiles::StoreRelease(&d.logbook->dissenter, 1 + context.first_member + peer * context.stride);
  }
  return Fail(context, Cause::kMismatch, peer);
}

// For a whole warp, as are the next three.
__device__ void Write(const Delivery& d, Shared& shared, int part, int peer, int64_t from,
                      int64_t to, int bytes) {
  if (peer != d.signals.context.rank) shared.throttle.Admit(d.pace, bytes);
  Copy(shared.targets[part][peer] + to,
       static_cast<const std::byte*>(d.windows[part].blocks.send) + from, bytes);
}

__device__ void WritePieces(const Delivery& d, Shared& shared, int first_part, int writers,
                            const int32_t* rows) {
  ForEachPiece(d, first_part, writers, rows, [&](int part, int peer, int64_t at, int bytes) {
    const Window& window = d.windows[part];
    const int64_t block = window.blocks.broadcast ? 0 : window.BlockAt(peer);
    Write(d, shared, part, peer, block + window.begin + at, at, bytes);
  });
}

__device__ void FinishWave(const Signals& signals, int wave, int writers, Word transfer) {
  __syncwarp();
  const bool last = __any_sync(kAllLanes, LaneIndex() == 0 && signals.FinishWave(wave, writers));
  __syncwarp();
  if (last && LaneIndex() < signals.context.size) signals.Announce(LaneIndex(), wave, transfer);
}

__device__ void WriteInWaves(const Delivery& d, Shared& shared, int writers, Word transfer) {
  const int capacity = d.most_rows;
  const int64_t row_bytes = d.windows[0].blocks.row_bytes;
  // Rows are not dealt out beforehand, since those that stay on this rank are quicker.
  const auto take = [&] {
    return __shfl_sync(kAllLanes, LaneIndex() == 0 ? atomicAdd(&shared.rows_taken, 1) : 0, 0);
  };
  int place = take();
  for (int wave = 0; wave < d.terms.waves; ++wave) {
    for (; place < shared.order.ends[wave]; place = take()) {
      const int row = WaveOrder::List(d)[place];
      Write(d, shared, 0, row / capacity, WaveOrder::TokenOf(d, row) * row_bytes,
            row % capacity * row_bytes, row_bytes);
    }
    if (wave == d.terms.waves - 1) WritePieces(d, shared, /*first_part=*/1, writers, nullptr);
    FinishWave(d.signals, wave, writers * gridDim.x, transfer);
  }
  StartNextKernel();
  if (LaneIndex() == 0) atomicAdd(&shared.writers_done, 1);
}

// Returns what the gate held.
__device__ int Raise(int32_t* gate, int value) {
  __threadfence();
  return atomicMax(gate, value);
}

// Awaits the waves from `wave` on, raising the gate after each, until stop() or a failure. Returns
// the first that has not arrived.
template <typename Stop>
__device__ int WatchWaves(const Delivery& d, int wave, Word transfer, Stop stop) {
  const Signals& signals = d.signals;
  const int peer = LaneIndex();
  for (; wave < d.terms.waves; ++wave) {
    bool arrived = true;
    if (peer < signals.context.size) {
      WaitUntil(signals.context, peer,
                [&] { return (arrived = signals.HasArrived(peer, wave, transfer)) || stop(); });
    }
    __syncwarp();
    if (!__all_sync(kAllLanes, arrived)) break;
    if (peer == 0 && d.urgency.ids) Raise(d.urgency.gate, ExpertsServedBy(d, wave + 1));
  }
  return wave;
}

__device__ void ThrowOpen(const tiles::DeviceContext& context, int32_t* gate) {
  if (Raise(gate, Gate::kOpen) == Gate::kForced) Fail(context, Cause::kDeadline, context.rank);
}

// No block waits for another of its own rank but block 0, which starts first. Receive may start
// only when the rows have left. Before, it would sit on a multiprocessor that a persistent GEMM
// counts on.
__global__ void __launch_bounds__(kSendThreads, 1) SendKernel(const __grid_constant__ Delivery d) {
  __shared__ Shared shared;
  AwaitPreviousWrites();
  const Word transfer = d.signals.Current();
  const bool has_peer = threadIdx.x < d.signals.context.size;
  if (d.urgency.ids && WarpIndex() > 0) WaveOrder::FindTokens(d);
  if (!__syncthreads_and(!has_peer || Open(d, threadIdx.x, transfer, shared))) return;
  if (d.urgency.ids) shared.order.Sort(d, shared.rows);
  const bool accepted = !has_peer || Accept(d, threadIdx.x, transfer, shared);
  if (threadIdx.x == 0) {
    shared.throttle.Start(d.pace);
    shared.rows_taken = shared.writers_done = 0;
  }
  if (!__syncthreads_and(accepted)) return;

  if (!d.urgency.ids) {
    WritePieces(d, shared, 0, kSendWarps, d.send_counts ? shared.rows : nullptr);
    __syncthreads();
    StartNextKernel();
    if (WarpIndex() == 0) FinishWave(d.signals, 0, gridDim.x, transfer);
    return;
  }
  // The last warp keeps the gate until Receive can take over.
  constexpr int kWriters = kSendWarps - 1;
  if (WarpIndex() < kWriters) return WriteInWaves(d, shared, kWriters, transfer);
  if (blockIdx.x != 0) return;
  const int seen = WatchWaves(d, 0, transfer, [&] {
    return *static_cast<volatile int*>(&shared.writers_done) == kWriters;
  });
  if (LaneIndex() == 0) d.signals.desk->waves_seen = seen;
}

// On a shared GPU it lets no later kernel start early, whose blocks could take what a peer needs.
__global__ void __launch_bounds__(kWarp) ReceiveKernel(const __grid_constant__ Delivery d) {
  Desk& desk = *d.signals.desk;
  const Word transfer = d.signals.Current();  // Send leaves it as it is.
  if (d.alone) StartNextKernel();
  AwaitPreviousWrites();
  // A sender whose last wave is here has left nothing to wait for.
  const bool early = LaneIndex() >= d.signals.context.size ||
                     d.signals.HasArrived(LaneIndex(), d.terms.waves - 1, transfer);
  const bool arrived =
      __all_sync(kAllLanes, early) || (__all_sync(kAllLanes, Healthy(d.signals.context)) &&
                                       WatchWaves(d, d.urgency.ids ? desk.waves_seen : 0, transfer,
                                                  [] { return false; }) == d.terms.waves);
  __syncwarp();
  if (LaneIndex() != 0) return;
  if (d.urgency.ids) ThrowOpen(d.signals.context, d.urgency.gate);
  d.signals.Finish(transfer);
  if (arrived || !tiles::Claim(&desk.noted, 1)) return;
  d.logbook->call = d.terms.call;
  tiles::StoreRelease(&d.logbook->noted, 1);
}

__global__ void __launch_bounds__(kSendThreads, 1)
    UnpackKernel(const __grid_constant__ Delivery d) {
  AwaitPreviousKernel();
  // After a failure the counts may be anything.
  if (!__syncthreads_and(threadIdx.x != 0 || Healthy(d.signals.context))) return;
  ForEachPiece(d, 0, kSendWarps, d.receive_counts, [&](int part, int peer, int64_t at, int bytes) {
    const Window& window = d.windows[part];
    auto* block = static_cast<std::byte*>(window.blocks.receive) + window.BlockAt(peer);
    Copy(block + window.begin + at, d.landing.own + window.offset + peer * window.stride + at,
         bytes);
  });
}

// On which a kernel starts only when the one before it has ended.
Queue Patient(const Queue& queue) { return {queue.stream, queue.chip, kSendBlocks}; }

}  // namespace

cudaError_t Send(const Queue& queue, const Delivery& delivery, int blocks) {
  return Launch(SendKernel, delivery.alone ? queue : Patient(queue),
                {dim3(blocks), kSendThreads, 0, delivery.alone ? 2 : 1}, delivery);
}

cudaError_t Receive(const Queue& queue, const Delivery& delivery) {
  return Launch(ReceiveKernel, queue, {dim3(1), kWarp}, delivery);
}

cudaError_t Unpack(const Queue& queue, const Delivery& delivery, int blocks) {
  return Launch(UnpackKernel, Patient(queue), {dim3(blocks), kSendThreads}, delivery);
}

}  // namespace moe::cuda::peer
