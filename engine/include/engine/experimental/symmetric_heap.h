// UNSTABLE: the C++ wrapper of engine/experimental/heap.h, which describes each call and option.
#pragma once

#include <cstdint>

#include "engine/cpp/ranks.h"
#include "engine/experimental/heap.h"
#include "engine/experimental/tiles/context.h"

namespace moe::inline v1::experimental {

struct HeapOptions {
  int gpu = 0;
  int64_t bytes = 0;
  double deadline_seconds = 0;
};

struct HeapContextOptions {
  int team_size = 0;
  int team_stride = 0;
  int blocks = 0;
  int slot_bytes = 0;
};

class SymmetricHeap {
 public:
  // Collective.
  static Result<SymmetricHeap> Create(const Group& group, const HeapOptions& options = {}) {
    const moe_experimental_heap_options given = {sizeof given, options.gpu, options.bytes,
                                                 options.deadline_seconds};
    return internal::Receive<SymmetricHeap, moe_experimental_heap*>(moe_experimental_heap_create,
                                                                    group.get(), &given);
  }
  explicit SymmetricHeap(moe_experimental_heap* handle) : handle_(handle) {}

  void* data() const { return moe_experimental_heap_data(handle_.get()); }

  // Collective.
  Result<tiles::DeviceContext> NewContext(const HeapContextOptions& options = {}) {
    const moe_experimental_heap_context_options given = {
        sizeof given, options.team_size, options.team_stride, options.blocks, options.slot_bytes};
    return internal::Receive<tiles::DeviceContext>(moe_experimental_heap_new_context, handle_.get(),
                                                   &given, tiles::DeviceContext::kLayout,
                                                   sizeof(tiles::DeviceContext));
  }

  Result<void> Check() const { return internal::Check(moe_experimental_heap_check(handle_.get())); }
  void Abort() { moe_experimental_heap_abort(handle_.get()); }

 private:
  internal::Handle<moe_experimental_heap, moe_experimental_heap_free> handle_;
};

}  // namespace moe::inline v1::experimental
