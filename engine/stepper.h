#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/model.h"
#include "engine/row_counter.h"
#include "engine/serving_program.h"
#include "scheduler/executor.h"

namespace moe {

// The tensors of one step, on the device. moe_step says what they hold.
struct RaggedStep {
  Tensor input_ids;
  Tensor new_tokens;
  Tensor lengths;
  Tensor page_table;
  Tensor output_rows;
  Tensor logits;
  std::span<const Tensor> caches;
  Tensor load;
  std::span<std::byte> workspace;
  bool decode = false;
  int64_t most_tokens = 0;
};

// Refuses shapes that do not fit, and with `contents`, for host memory, what the tensors hold.
Status CheckRaggedStep(const ServingProgram& program, const RaggedStep& step, bool contents);

// A language model's step on the caller's stream and memory. On one rank it is immutable, so any
// number of threads may run it at once.
class Stepper {
 public:
  // Of `options`, it takes max_sequences, chunk_tokens, chunk_logits and count_load.
  static StatusOr<std::unique_ptr<Stepper>> Create(std::shared_ptr<const Model> model,
                                                   const ContextOptions& options);

  const Target& target() const { return model_->target(); }
  const ServingProgram& program() const { return program_; }
  int64_t workspace_bytes() const { return bytes_ + kBufferAlignment; }

  // Checks and queues. It allocates nothing and waits for no GPU, so it can be captured.
  Status Run(const RaggedStep& step, Stream& stream) const;
  // Under the ranks' deadline.
  Status Await(Stream& stream) const { return executor_.Await(stream); }

 private:
  Status MakePlans(const ContextOptions& options);

  std::shared_ptr<const Model> model_;
  ServingProgram program_;
  std::vector<Plan> prompt_plans_;  // Of each kind, the smallest first.
  std::vector<Plan> decode_plans_;
  RowCounter counter_;
  std::vector<void*> addresses_;  // Of the parameters.
  // Offsets in the workspace, which begins with the live counts.
  int64_t positions_at_ = 0;
  int64_t table_starts_at_ = 0;
  int64_t sequences_at_ = 0;
  int64_t arena_at_ = 0;
  int64_t bytes_ = 0;
  mutable Executor executor_;  // It has state only on several ranks.
};

}  // namespace moe
