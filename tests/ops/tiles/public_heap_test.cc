// The heap as a user has it, through libengine.

#include <cstdlib>
#include <functional>
#include <thread>

#include "engine/experimental/symmetric_heap.h"
#include "tests/engine/api/fixture.h"
#include "tests/ops/tiles/kernels.h"
#include "tests/support/devices.h"

namespace moe::test {
namespace {

using experimental::SymmetricHeap;

constexpr int64_t kHeapBytes = 1 << 20;

void OnGroup(int size, const std::function<void(const Group&)>& body) {
  const std::vector<Group> groups = Group::CreateThreads(size, {.deadline_seconds = 20}).value();
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (const Group& group : groups) {
    threads.emplace_back([&] { EXPECT_NO_THROW(body(group)); });
  }
}

// Runs a case in the upper half of the heap's memory, and returns how the outcome is wrong.
std::string Difference(const Group& group, SymmetricHeap& heap, const tiles::DeviceContext& context,
                       const Case& what, bool attend = true) {
  const Images images(what, context.rank, context.size, context.first_member);
  auto* const symmetric = static_cast<std::byte*>(heap.data());
  std::byte* const memory = symmetric + kHeapBytes / 2;
  std::vector<std::byte> bytes = images.before();
  const auto copy = [&](void* to, const void* from) {
    EXPECT_EQ(cudaMemcpyAsync(to, from, bytes.size(), cudaMemcpyDefault, cudaStreamPerThread), 0);
    EXPECT_EQ(cudaStreamSynchronize(cudaStreamPerThread), 0);
    group.AllGather<char>("copying", {}).value();
  };
  EXPECT_EQ(WarmUp(cudaStreamPerThread), 0);
  copy(memory, bytes.data());
  const Job job = images.JobAt(memory, symmetric, context.blocks);
  EXPECT_EQ(attend ? QueueJob(context, job, 128, cudaStreamPerThread) : 0, 0);
  EXPECT_EQ(cudaStreamSynchronize(cudaStreamPerThread), 0);
  copy(bytes.data(), memory);
  return images.Difference(bytes.data());
}

TEST(PublicHeap, BadOptionsAreRefusedByName) {
  const auto create = [](const experimental::HeapOptions& options) {
    return SymmetricHeap::Create(Group::CreateThreads(1).value().front(), options);
  };
  ExpectRefused(create({.gpu = -1}), "gpu is -1");
  ExpectRefused(create({.deadline_seconds = NAN}), "deadline_seconds is nan");
  ExpectRefused(create({.gpu = 999}), "there is no GPU 999", MOE_NOT_FOUND);
  moe_experimental_heap* heap = nullptr;
  ExpectRefused(moe_experimental_heap_create(nullptr, nullptr, &heap), "group is NULL");
  ExpectRefused(moe_experimental_heap_check(nullptr), "heap is NULL");
}

TEST(PublicHeap, TooManyRanksAreRefusedAndTheGroupGoesOn) {
  OnGroup(17, [](const Group& group) {
    ExpectRefused(SymmetricHeap::Create(group), "at most 16 ranks, not 17", MOE_UNSUPPORTED);
    EXPECT_TRUE(group.AllGather<char>("going on", {}).ok());
  });
}

class PublicHeap_cuda : public testing::Test {
 protected:
  void SetUp() override {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    MOE_OPEN_DEVICE_OR_SKIP(const auto device, "cuda");
  }
};

TEST_F(PublicHeap_cuda, ItsContextsServeEveryCall) {
  OnGroup(4, [](const Group& group) {
    auto heap = SymmetricHeap::Create(group, {.bytes = kHeapBytes}).value();
    const auto all = heap.NewContext().value();
    const auto pairs = heap.NewContext({.team_size = 2, .team_stride = 2, .blocks = 3}).value();
    EXPECT_EQ(all.rank, group.rank());
    EXPECT_EQ(pairs.rank, group.rank() / 2);
    for (const Case& what : EveryCall({.shape = {9, 40}, .tile = {4, 16}})) {
      EXPECT_EQ(Difference(group, heap, all, what), "");
      EXPECT_EQ(Difference(group, heap, pairs, what), "");
    }
    EXPECT_TRUE(heap.Check().ok());
  });
}

TEST_F(PublicHeap_cuda, AnAbsentRankIsNamed) {
  OnGroup(2, [](const Group& group) {
    auto heap =
        SymmetricHeap::Create(group, {.bytes = kHeapBytes, .deadline_seconds = 0.05}).value();
    const bool attends = group.rank() == 0;
    Difference(group, heap, heap.NewContext().value(), {.shape = {9, 40}, .tile = {4, 16}},
               attends);
    if (attends) ExpectRefused(heap.Check(), "waited 0.05 s for rank 1", MOE_UNAVAILABLE);
  });
}

TEST_F(PublicHeap_cuda, AnotherReleasesHeaderIsRefused) {
  const std::vector<Group> groups = Group::CreateThreads(1).value();
  moe_experimental_heap* handle = nullptr;
  ASSERT_EQ(moe_experimental_heap_create(groups[0].get(), nullptr, &handle), nullptr);
  const SymmetricHeap owner(handle);
  tiles::DeviceContext context;
  ExpectRefused(moe_experimental_heap_new_context(handle, nullptr, 0, sizeof context, &context),
                "compile the kernels with this library's tiles.cuh");
}

}  // namespace
}  // namespace moe::test
