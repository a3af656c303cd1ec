#include "tests/ops/ranks/scenarios.h"

#include <sys/mman.h>

#include <csignal>
#include <deque>
#include <thread>

#include "tests/ops/ranks/products.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

Blocks Part(int64_t rows, int64_t row_bytes, bool broadcast = false) {
  return {.rows = rows, .row_bytes = row_bytes, .broadcast = broadcast};
}

std::vector<Pattern> EveryPattern() {
  return {
      {"all_to_all", 0, {Part(1, 4)}},
      {"ep_dispatch", 1, {Part(7, 130), Part(7, 8), Part(7, 3)}, Counts::kUneven},
      {"ep_dispatch", 2, {Part(5, 64)}, Counts::kZero},
      {"ep_combine", 3, {Part(9, 1000)}, Counts::kOnlyToRankZero},
      {"all_gather", 4, {Part(3, 33, /*broadcast=*/true)}},
      {"ep_prepare", 5, {Part(2, 16, /*broadcast=*/true), Part(0, 8), Part(4, 5)}},
      {"ep_combine", 6, {Part(0, 64)}},
  };
}

void GatherOnHosts(Communicator& ranks) {
  const std::array<int32_t, 2> mine = {ranks.rank(), 100 + ranks.local_rank()};
  std::vector<std::array<int32_t, 2>> all(ranks.size());
  Must(ranks.AllGather("a census", std::as_bytes(std::span(mine)),
                       std::as_writable_bytes(std::span(all))));
  Must(ranks.AllGather("a barrier", {}, {}));
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (all[rank] != std::array{rank, 100 + rank}) Must(Corrupt("rank ", rank, " was misheard"));
  }
}

// Queues all the patterns with no wait between, on fresh data each time.
void RunBackToBack(Rank& rank) {
  std::deque<Round> rounds;
  for (const Pattern& pattern : EveryPattern()) rounds.emplace_back(rank, pattern);
  const std::function<Status()> queue = [&] {
    for (Round& round : rounds) MOE_RETURN_IF_ERROR(round.Queue());
    return OkStatus();
  };
  const auto run = [&](int seed, const std::function<Status()>& start) {
    for (Round& round : rounds) round.Load(seed);
    Status status = start();
    status.Update(rank.ranks.Await(rank.stream));
    Must(status);
    for (Round& round : rounds) round.Verify();
  };
  for (const int seed : {0, 1, 2}) run(seed, queue);
  if (!rank.ranks.can_capture()) return;

  const std::unique_ptr<Recording> recording = Must(rank.stream.Capture(queue));
  for (const int seed : {3, 4}) run(seed, [&] { return rank.stream.Replay(*recording); });
  run(5, queue);
}

void RunOnce(Rank& rank, Round& round) {
  Status status = round.Queue();
  status.Update(rank.ranks.Await(rank.stream));
  Must(status);
  round.Verify();
}

void Conform(Rank& rank) {
  GatherOnHosts(rank.ranks);
  RunBackToBack(rank);
  // More than a socket or a piece of MPI's holds, so that sending must not wait for receiving.
  Round large(rank, {"ep_dispatch", 7, {Part(rank.ranks.size() > 2 ? 260 : 700, 4100)}});
  RunOnce(rank, large);
  Must(rank.ranks.Attach(rank.device));
  GatherOnHosts(rank.ranks);
}

void Replay(Rank& rank) {
  Round round(rank, {"ep_dispatch", 1, {Part(37, 528), Part(37, 3)}, Counts::kUneven});
  RunOnce(rank, round);
  const auto recording = Must(rank.stream.Capture([&] { return round.Queue(); }));
  Must(rank.ranks.AllGather("a barrier", {}, {}));
  for (int seed = 1; seed <= 1000; ++seed) {
    round.Load(seed);
    if (seed % 50 == rank.ranks.rank()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    Must(rank.stream.Replay(*recording));
    Must(rank.ranks.Await(rank.stream));
    round.Verify();
  }
}

void SendLongBlocks(Rank& rank) {
  Round round(rank, {"ep_dispatch", 1, {Part(29, 80000), Part(29, 6)}, Counts::kUneven});
  RunOnce(rank, round);
}

// Only pages that are written take memory.
Buffer Untouched(int64_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) Must(OutOfMemory("cannot map ", ByteCount(bytes)));
  return {static_cast<std::byte*>(data), [bytes](std::byte* held) { munmap(held, bytes); }};
}

void SendHugeBlock(Rank& rank) {
  constexpr int32_t kRows = 2049;
  constexpr int64_t kRowBytes = int64_t{1} << 20;
  constexpr int64_t kBytes = kRows * kRowBytes;
  const Buffer send = Untouched(2 * kBytes);
  const Buffer receive = Untouched(2 * kBytes);
  const bool sender = rank.ranks.rank() == 0;
  const std::array<int32_t, 2> send_counts = {0, sender ? kRows : 0};
  const std::array<int32_t, 2> receive_counts = {sender ? 0 : kRows, 0};
  send.get()[2 * kBytes - 1] = std::byte{42};
  Must(rank.ranks.Exchange(rank.stream, {.op = "ep_dispatch",
                                         .parts = {{{send.get(), receive.get(), kRows, kRowBytes}}},
                                         .part_count = 1,
                                         .send_counts = send_counts.data(),
                                         .receive_counts = receive_counts.data()}));
  Must(rank.ranks.Await(rank.stream));
  if (!sender && receive.get()[kBytes - 1] != std::byte{42}) Must(Corrupt("the last byte is lost"));
}

void Misbehave(std::string_view how, Rank& rank, const Cues& cues) {
  const bool culprit = rank.ranks.rank() == rank.ranks.size() - 1;
  Round sound(rank, {"ep_prepare", 6, {Part(1, 4)}});
  Round doomed(rank, {culprit && how == "other_op" ? "ep_combine" : "ep_dispatch",
                      7,
                      {Part(culprit && how == "other_size" ? 9 : 8, 64)},
                      how == "other_count" ? Counts::kUneven : Counts::kNone});
  if (culprit && how == "other_count") doomed.Load(1);
  std::unique_ptr<Recording> recording;
  if (rank.ranks.can_capture()) {
    recording = Must(rank.stream.Capture([&] { return doomed.Queue(); }));
  }
  RunOnce(rank, sound);
  cues.announce_ready();

  const Kernel failing = {[](Stream&, const Call&) { return Internal("a planted fault"); }};
  if (culprit) {
    // A failure may overtake a rank's last message, so the others must have finished step 6.
    cues.await_ready();
    // By then they are most likely waiting in step 7, and have to be woken.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    if (how == "stall") return cues.await_verdicts();
    if (how == "leave") return;
    if (how == "die") std::raise(SIGKILL);
    if (how == "abort") return rank.ranks.Abort(Internal("a planted fault"));
    if (how == "bad_kernel") Must(rank.stream.Launch(failing, {}));
  }
  Status status = recording ? rank.stream.Replay(*recording) : doomed.Queue();
  status.Update(rank.ranks.Await(rank.stream));
  if (rank.ranks.AllGather("a later call", {}, {}).ok()) Must(Internal("no failure has stuck"));
  Must(status);
}

}  // namespace

void Play(std::string_view scenario, Rank& rank, const Cues& cues) {
  if (scenario == "conform") return Conform(rank);
  if (scenario == "replays") return Replay(rank);
  if (scenario == "long") return SendLongBlocks(rank);
  if (scenario == "products") return MultiplyAsTeam(rank);
  if (scenario == "huge") return SendHugeBlock(rank);
  Misbehave(scenario, rank, cues);
}

}  // namespace moe::test
