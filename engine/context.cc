#include "engine/context.h"

#include <algorithm>
#include <numeric>

#include "engine/step_checks.h"
#include "ops/defs/paging.h"
#include "ops/defs/sampling.h"

namespace moe {
namespace {

// Routing is [tokens, layers, top_k] for the caller, and a [tokens, top_k] a layer on the device.
void CopyRows(const int32_t* source, int64_t source_stride, int32_t* target, int64_t target_stride,
              int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(source + row * source_stride, columns, target + row * target_stride);
  }
}

}  // namespace

Context::Context(std::shared_ptr<const Model> model, ServingProgram program)
    : model_(std::move(model)), program_(std::move(program)) {}

StatusOr<std::unique_ptr<Context>> Context::Create(std::shared_ptr<const Model> model,
                                                   const ContextOptions& options) {
  MOE_ASSIGN_OR_RETURN(
      ServingProgram made,
      ServingProgram::Make(model->checkpoint(), model->graph(), model->target(), options));
  std::unique_ptr<Context> context(new Context(std::move(model), std::move(made)));
  const ServingProgram& program = context->program_;
  const ContextOptions& limits = program.options;
  MOE_ASSIGN_OR_RETURN(context->runner_, StepRunner::Create(*context->model_, program));
  const int64_t words =
      limits.chunk_logits + limits.chunk_tokens * std::ssize(program.recorded) * program.info.top_k;
  MOE_ASSIGN_OR_RETURN(context->fetched_, context->model_->target().device->Allocate(
                                              words * sizeof(int32_t), Memory::kStaging));
  context->book_ =
      std::make_unique<PageBook>(program.pages, limits.max_sequences, limits.max_length);
  context->parts_.reserve(limits.max_sequences);
  return context;
}

Status Context::Step(std::span<const Extension> extensions, const StepBuffers& buffers) {
  MOE_RETURN_IF_ERROR(failure_);
  MOE_RETURN_IF_ERROR(CheckStep(program_, *book_, extensions, buffers));
  failure_ = RunChunks(extensions, buffers);
  // Queued copies may still name the caller's buffers.
  if (!failure_.ok()) runner_->Synchronize().IgnoreError();
  return failure_;
}

// Packs the extensions, in order, into runs that are as full as the context allows.
Status Context::RunChunks(std::span<const Extension> extensions, const StepBuffers& buffers) {
  const Cursor capacity{program_.options.chunk_tokens, program_.options.chunk_logits};
  Cursor room = capacity;
  Cursor done;
  for (int index = 0; index < extensions.size(); ++index) {
    const Extension& extension = extensions[index];
    const int64_t count = std::ssize(extension.tokens);
    for (int64_t first = 0; first < count;) {
      Part part{index, first, std::min(count - first, room.tokens), 0};
      if (extension.logits == Logits::kAll) {
        part.outputs = part.rows = std::min(part.rows, room.outputs);
      } else if (extension.logits == Logits::kLast && first + part.rows == count) {
        part.outputs = 1;
      }
      parts_.push_back(part);
      first += part.rows;
      room = {room.tokens - part.rows, room.outputs - part.outputs};
      if (room.tokens == 0 || room.outputs == 0) {
        MOE_RETURN_IF_ERROR(RunParts(extensions, buffers, done));
        room = capacity;
      }
    }
  }
  return parts_.empty() ? OkStatus() : RunParts(extensions, buffers, done);
}

// Writes the inputs for `parts_`, and gives their sequences the pages that they need.
Sizes Context::StageParts(std::span<const Extension> extensions, const StepRunner::Bucket& bucket) {
  const ServingValues& values = program_.values;
  const auto staged = [&](ValueId id) { return static_cast<int32_t*>(bucket.staged[id]); };
  auto* settings = static_cast<SamplingSettings*>(bucket.staged[values.sampling]);
  int32_t* sequences = staged(values.sequences);
  int32_t row = 0;
  int32_t output = 0;
  int32_t entry = 0;
  for (const Part& part : parts_) {
    const Extension& extension = extensions[part.extension];
    const auto rows = static_cast<int32_t>(part.rows);
    const auto past = static_cast<int32_t>(book_->length(extension.sequence));
    book_->Resize(extension.sequence, past + rows);
    const std::span<const int32_t> pages = book_->pages(extension.sequence);

    std::ranges::copy(extension.tokens.subspan(part.first, rows), staged(values.input_ids) + row);
    std::iota(staged(values.positions) + row, staged(values.positions) + row + rows, past);
    std::fill_n(staged(values.table_starts) + row, rows, entry);
    std::ranges::copy(pages, staged(values.page_table) + entry);
    *sequences++ = row;
    *sequences++ = rows;
    for (auto i = static_cast<int32_t>(rows - part.outputs); i < rows; ++i, ++output) {
      const Sampling& sampling = extension.sampling;
      const bool last = part.first + i + 1 == std::ssize(extension.tokens);
      staged(values.output_rows)[output] = row + i;
      settings[output] = {last ? sampling.temperature : 0, sampling.top_p, sampling.top_k, past + i,
                          sampling.seed};
    }
    row += rows;
    entry += static_cast<int32_t>(pages.size());
  }
  Sizes sizes = bucket.plan.bucket;
  sizes[Symbol::kTokens] = row;
  sizes[Symbol::kSequences] = std::ssize(parts_);
  sizes[Symbol::kOutputs] = output;
  sizes[Symbol::kTableEntries] = entry;
  return sizes;
}

Status Context::RunParts(std::span<const Extension> extensions, const StepBuffers& buffers,
                         Cursor& done) {
  int64_t rows = 0;
  for (const Part& part : parts_) rows += part.rows;
  const StepRunner::Bucket& bucket =
      runner_->BucketFor(rows, /*decode=*/rows == std::ssize(parts_));
  const Sizes sizes = StageParts(extensions, bucket);
  const int64_t outputs = sizes[Symbol::kOutputs];
  const int64_t top_k = program_.info.top_k;
  const int64_t ids_a_token = program_.info.moe_layers * top_k;
  for (size_t layer = 0; layer < program_.replayed.size(); ++layer) {
    CopyRows(&buffers.replayed_routing[done.tokens * ids_a_token + layer * top_k], ids_a_token,
             static_cast<int32_t*>(bucket.staged[program_.replayed[layer]]), top_k, rows, top_k);
  }
  MOE_RETURN_IF_ERROR(runner_->Run(bucket, sizes));

  auto* next_tokens = reinterpret_cast<int32_t*>(fetched_.get());
  int32_t* routing = next_tokens + program_.options.chunk_logits;
  const size_t recorded_layers = buffers.recorded_routing.empty() ? 0 : program_.recorded.size();
  MOE_RETURN_IF_ERROR(
      runner_->Fetch(next_tokens, program_.values.next_tokens, outputs * sizeof(int32_t)));
  for (size_t layer = 0; layer < recorded_layers; ++layer) {
    MOE_RETURN_IF_ERROR(runner_->Fetch(routing + layer * rows * top_k, program_.recorded[layer],
                                       rows * top_k * sizeof(int32_t)));
  }
  if (!buffers.logits.empty()) {
    const int64_t vocabulary = program_.info.vocabulary;
    MOE_RETURN_IF_ERROR(runner_->Fetch(buffers.logits.data() + done.outputs * vocabulary,
                                       program_.values.logits,
                                       outputs * vocabulary * sizeof(float)));
  }
  MOE_RETURN_IF_ERROR(runner_->Synchronize());

  for (size_t layer = 0; layer < recorded_layers; ++layer) {
    CopyRows(routing + layer * rows * top_k, top_k,
             &buffers.recorded_routing[done.tokens * ids_a_token + layer * top_k], ids_a_token,
             rows, top_k);
  }
  for (const Part& part : parts_) {
    next_tokens += part.outputs;
    if (buffers.next_tokens.empty()) continue;
    buffers.next_tokens[part.extension] = part.outputs > 0 ? next_tokens[-1] : -1;
  }
  done = {done.tokens + rows, done.outputs + outputs};
  parts_.clear();
  return OkStatus();
}

StatusOr<int64_t> Context::Length(int sequence) const {
  MOE_RETURN_IF_ERROR(CheckSequence(program_, sequence));
  return book_->length(sequence);
}

Status Context::Truncate(int sequence, int64_t length) {
  MOE_ASSIGN_OR_RETURN(const int64_t held, Length(sequence));
  MOE_REQUIRE(length >= 0 && length <= held, "sequence ", sequence, " has ", held,
              " tokens and cannot be cut to ", length);
  book_->Resize(sequence, length);
  return OkStatus();
}

int64_t Context::free_tokens() const { return book_->free_pages() * kPageTokens; }

StatusOr<int64_t> Context::NonFiniteRows() {
  MOE_RETURN_IF_ERROR(failure_);
  int64_t rows = 0;
  MOE_RETURN_IF_ERROR(runner_->Fetch(&rows, program_.non_finite_rows, sizeof rows));
  MOE_RETURN_IF_ERROR(runner_->Synchronize());
  return rows;
}

}  // namespace moe
