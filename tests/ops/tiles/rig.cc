#include "tests/ops/tiles/rig.h"

#include <thread>

#include "ops/ranks/threads.h"
#include "tests/ops/tiles/kernels.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

constexpr int64_t kSymmetricBytes = 4 << 20;

void MustCuda(cudaError_t error) { Must(cuda::Check(error, "running a test")); }

}  // namespace

Rig::Rig(cuda::HeapRanks ranks, const RigOptions& options)
    : ranks_(std::move(ranks)), options_(options) {
  int gpus = 0;
  MustCuda(cudaGetDeviceCount(&gpus));
  MustCuda(cudaSetDevice(rank() % gpus));
  cudaStream_t stream = nullptr;
  MustCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream);
  MustCuda(WarmUp(stream));
  Meet();

  const Team team = options.team.value_or(Team{ranks_.size});
  heap_ = Must(cuda::SymmetricHeap::Create(ranks_, rank() % gpus, options.deadline));
  context_ = Must(heap_->NewContext(team, options.lanes));
  context_.memory = buffers_.emplace_back(Must(heap_->Allocate(kSymmetricBytes)))->RegionOf(team);
}

void Rig::Meet() { Must(ranks_.all_gather("meeting in a test", {}, {})); }

std::byte* Rig::Place(const std::vector<std::byte>& bytes, int64_t room) {
  std::byte* memory =
      buffers_.emplace_back(Must(heap_->Allocate(std::ssize(bytes) + room)))->data();
  MustCuda(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyDefault, stream()));
  MustCuda(cudaStreamSynchronize(stream()));
  Meet();
  return memory;
}

std::vector<std::byte> Rig::Fetch(const std::byte* memory, int64_t bytes) {
  std::vector<std::byte> copy(bytes);
  MustCuda(cudaStreamSynchronize(stream()));
  MustCuda(cudaMemcpyAsync(copy.data(), memory, bytes, cudaMemcpyDefault, stream()));
  MustCuda(cudaStreamSynchronize(stream()));
  return copy;
}

std::vector<Case> Rig::Possible(std::vector<Case> cases) const {
  std::erase_if(cases, [&](const Case& what) {
    return !context_.atomics && (what.algorithm == tiles::Algorithm::kAtomic ||
                                 what.algorithm == tiles::Algorithm::kSpinlock);
  });
  return cases;
}

std::vector<Images> Rig::ImagesOf(const std::vector<Case>& cases, int seed) const {
  std::vector<Images> images;
  for (const Case& what : Possible(cases)) {
    // Each team has other data.
    images.emplace_back(what, context_.rank, context_.size, 100 * context_.first_member + seed);
  }
  return images;
}

void Rig::Queue(const std::vector<Images>& images, std::byte* memory) {
  for (const Images& one : images) {
    Job job = one.JobAt(memory, context_.memory.own, context_.blocks);
    if (job.what.op == Op::kPut) job.symmetric += kSymmetricBytes / 2;
    job.delay_nanoseconds = rank() == options_.late_rank ? 200'000 : 0;
    MustCuda(QueueJob(context_, job, options_.threads, stream()));
    memory += one.before().size();
  }
}

void Rig::ExpectResults(const std::vector<Case>& cases) {
  const std::vector<Images> images = ImagesOf(cases, static_cast<int>(buffers_.size()));
  const std::vector<std::byte> before = Joined(images);
  std::byte* const memory = Place(before);
  Queue(images, memory);
  const std::vector<std::byte> after = Fetch(memory, std::ssize(before));
  Must(heap_->Check());
  EXPECT_EQ(Difference(images, after.data()), "") << "on rank " << rank();
}

std::vector<std::byte> Joined(const std::vector<Images>& images) {
  std::vector<std::byte> all;
  for (const Images& one : images) all.insert(all.end(), one.before().begin(), one.before().end());
  return all;
}

std::string Difference(const std::vector<Images>& images, const std::byte* got) {
  for (const Images& one : images) {
    if (std::string difference = one.Difference(got); !difference.empty()) return difference;
    got += one.after().size();
  }
  return "";
}

void OnThreads(int size, const RigOptions& options, const std::function<void(Rig&)>& body) {
  const auto group = Must(CreateThreadRanks(size, std::chrono::seconds(60)));
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (const auto& ranks : group) {
    threads.emplace_back([&] {
      try {
        Rig rig(cuda::HeapRanks::Of(*ranks), options);
        body(rig);
        rig.Meet();
      } catch (const std::exception& error) {
        ranks->Abort(Unavailable(error.what()));
        ADD_FAILURE() << "rank " << ranks->rank() << ": " << error.what();
      }
    });
  }
}

}  // namespace moe::test
