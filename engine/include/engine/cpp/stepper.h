#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"
#include "engine/step.h"

namespace moe::inline v1 {

// The maxima of one step. 0 takes the default.
struct StepperOptions {
  int64_t max_tokens = 0;     // Default 512 (CPU) or 8192 (GPU).
  int64_t max_sequences = 0;  // Default 1.
  int64_t max_logits = 0;     // Default, and at least, max_sequences.
  bool count_load = false;
};

using StepperInfo = moe_stepper_info;

// Its shape lives as long as the stepper.
struct PageLayout {
  DLDataType dtype;
  std::span<const int64_t> shape;
  size_t bytes;
};

// See moe_step.
struct RaggedStep {
  TensorView input_ids;         // [tokens]
  TensorView new_tokens;        // [sequences]
  TensorView lengths;           // [sequences]
  TensorView page_table;        // [sequences, width]
  TensorView output_rows = {};  // [outputs]
  TensorView logits = {};       // f32 [outputs, vocabulary], written
  std::span<const DLTensor> caches;
  TensorView load = {};
  bool one_token_each = false;
  int64_t most_tokens = 0;
};

// A language model's step on the caller's stream, memory and KV pages. Thread-safe, unless its
// model has a group.
class Stepper {
 public:
  static Result<Stepper> Create(const Model& model, const StepperOptions& options = {}) {
    const moe_stepper_options limits = {sizeof limits, options.max_tokens, options.max_sequences,
                                        options.max_logits,
                                        options.count_load ? uint64_t{MOE_COUNT_LOAD} : 0};
    return internal::Receive<Stepper, moe_stepper*>(moe_stepper_create, model.get(), &limits);
  }
  explicit Stepper(moe_stepper* handle) : handle_(handle) {}

  StepperInfo info() const {
    auto info = internal::Sized<StepperInfo>();
    internal::Check(moe_stepper_get_info(get(), &info)).value();  // Fails only after a move.
    return info;
  }

  Result<PageLayout> LayoutOf(size_t cache) const {
    auto layout = internal::Sized<moe_page_layout>();
    if (moe_error* error = moe_stepper_get_page_layout(get(), cache, &layout))
      return internal::Take(error);
    return PageLayout{layout.dtype, {layout.shape, static_cast<size_t>(layout.rank)}, layout.bytes};
  }

  // On a GPU this queues the step on `stream`, a cudaStream_t, and can be captured in a CUDA graph.
  // On the CPU it computes.
  Result<void> Run(const RaggedStep& step, std::span<std::byte> workspace,
                   void* stream = nullptr) const {
    const DLTensor ids = step.input_ids.dlpack();
    const DLTensor new_tokens = step.new_tokens.dlpack();
    const DLTensor lengths = step.lengths.dlpack();
    const DLTensor table = step.page_table.dlpack();
    const DLTensor rows = step.output_rows.dlpack();
    const DLTensor logits = step.logits.dlpack();
    const DLTensor load = step.load.dlpack();
    const moe_step call = {.struct_size = sizeof call,
                           .input_ids = &ids,
                           .new_tokens = &new_tokens,
                           .lengths = &lengths,
                           .page_table = &table,
                           .output_rows = internal::OrNull(rows),
                           .logits = &logits,
                           .caches = step.caches.data(),
                           .cache_count = step.caches.size(),
                           .load = internal::OrNull(load),
                           .workspace = workspace.data(),
                           .workspace_bytes = workspace.size(),
                           .stream = stream,
                           .flags = step.one_token_each ? uint64_t{MOE_ONE_TOKEN_EACH} : 0,
                           .most_tokens = step.most_tokens};
    return internal::Check(moe_stepper_run(get(), &call));
  }

  // Waits for `stream`, under the group's deadline if there is one.
  Result<void> Wait(void* stream = nullptr) const {
    return internal::Check(moe_stepper_wait(get(), stream));
  }

  const moe_stepper* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_stepper, moe_stepper_free> handle_;
};

}  // namespace moe::inline v1
