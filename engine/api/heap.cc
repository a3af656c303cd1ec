#include "engine/experimental/heap.h"

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/tools/collective_bench.h"
#include "ops/cuda/heap/symmetric_heap.h"

struct moe_experimental_heap {
  std::shared_ptr<moe::Communicator> ranks;
  std::unique_ptr<moe::cuda::SymmetricHeap> heap;
  std::unique_ptr<moe::cuda::SymmetricBuffer> memory;
};

namespace moe::api {
namespace {

using HeapOptions = moe_experimental_heap_options;
using LaneRequest = moe_experimental_heap_context_options;

StatusOr<HeapOptions> ReadHeapOptions(const HeapOptions* options) {
  constexpr double kMaxSeconds = 1e7;
  MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_experimental_heap_options", options));
  MOE_REQUIRE(given.gpu >= 0 && given.gpu <= INT32_MAX, "gpu is ", given.gpu,
              ", expected the number of one");
  MOE_REQUIRE(given.deadline_seconds >= 0 && given.deadline_seconds <= kMaxSeconds,
              "deadline_seconds is ", given.deadline_seconds, ", expected 0 (the default) to ",
              kMaxSeconds);
  return given;
}

StatusOr<std::unique_ptr<cuda::SymmetricHeap>> OpenHeap(
    [[maybe_unused]] Communicator& ranks, [[maybe_unused]] const HeapOptions& options) {
#ifdef MOE_CUDA
  const auto deadline = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(options.deadline_seconds));
  return cuda::SymmetricHeap::Create(cuda::HeapRanks::Of(ranks), static_cast<int>(options.gpu),
                                     deadline.count() > 0 ? deadline : ranks.deadline());
#else
  return Unsupported("a symmetric heap needs a GPU, and this build has no CUDA back end");
#endif
}

StatusOr<LaneRequest> ReadLaneRequest(const LaneRequest* options, int layout, size_t bytes) {
  using tiles::DeviceContext;
  MOE_REQUIRE(layout == DeviceContext::kLayout && bytes == sizeof(DeviceContext),
              "the caller's DeviceContext has layout ", layout, " and ", bytes,
              " bytes, and this library's has layout ", DeviceContext::kLayout, " and ",
              sizeof(DeviceContext), "; compile the kernels with this library's tiles.cuh");
  return OrDefaults("moe_experimental_heap_context_options", options);
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_experimental_heap_create(moe_group* group,
                                                const moe_experimental_heap_options* options,
                                                moe_experimental_heap** heap) {
  return ProduceTogether(
      heap, group != nullptr ? group->communicator.get() : nullptr,
      [&]() -> StatusOr<HeapOptions> {
        MOE_REQUIRE_POINTER(group);
        return ReadHeapOptions(options);
      },
      [&](const HeapOptions& given) -> StatusOr<moe_experimental_heap*> {
        auto made = std::make_unique<moe_experimental_heap>();
        made->ranks = group->communicator;
        MOE_ASSIGN_OR_RETURN(made->heap, OpenHeap(*made->ranks, given));
        MOE_ASSIGN_OR_RETURN(made->memory, made->heap->Allocate(given.bytes));
        return made.release();
      });
}

MOE_API void* moe_experimental_heap_data(const moe_experimental_heap* heap) {
  return heap != nullptr ? heap->memory->data() : nullptr;
}

MOE_API moe_error* moe_experimental_heap_new_context(
    moe_experimental_heap* heap, const moe_experimental_heap_context_options* options,
    int32_t layout, size_t context_bytes, void* context) {
  bool peers_know = false;
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(heap);
    MOE_REQUIRE_POINTER(context);
    MOE_ASSIGN_OR_RETURN(const LaneRequest given, ReadLaneRequest(options, layout, context_bytes));
    const Team team = {given.team_size != 0 ? given.team_size : heap->heap->size(),
                       given.team_stride != 0 ? given.team_stride : 1};
    auto made = heap->heap->NewContext(team, {given.blocks, given.slot_bytes});
    peers_know = true;
    MOE_RETURN_IF_ERROR(made.status());
    made->memory = heap->memory->RegionOf(team);
    std::memcpy(context, &*made, context_bytes);
    return OkStatus();
  });
  return peers_know || heap == nullptr ? error : AbortOn(error, heap->ranks.get());
}

MOE_API moe_error* moe_experimental_heap_check(const moe_experimental_heap* heap) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(heap);
    return heap->heap->Check();
  });
}

MOE_API void moe_experimental_heap_abort(moe_experimental_heap* heap) {
  if (heap != nullptr) heap->heap->Abort();
}

MOE_API void moe_experimental_heap_free(moe_experimental_heap* heap) { delete heap; }

MOE_API moe_error* moe_experimental_collective_bench(
    const moe_experimental_collective_bench_options* options, const moe_target* target,
    moe_buffer** json) {
  moe_error* error = Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_READ_STRUCT("moe_experimental_collective_bench_options", options);
    MOE_REQUIRE_ARRAY(options->sizes, options->size_count);
    MOE_ASSIGN_OR_RETURN(const TargetOptions where, ToTargetOptions(target));
    MOE_ASSIGN_OR_RETURN(std::string text,
                         tools::TimeCollectivesAsJson(where, {options->sizes, options->size_count},
                                                      options->always_nccl != 0));
    return new moe_buffer(std::move(text));
  });
  return AbortOn(error, RanksOf(target));
}

}  // extern "C"
}  // namespace moe::api
