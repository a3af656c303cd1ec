#include "engine/context.h"

#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "engine/agreement.h"
#include "engine/step_checks.h"
#include "engine/tensor_team.h"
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
  StatusOr<ServingProgram> made =
      ServingProgram::Make(model->checkpoint(), model->graph(), model->target(), options);
  MOE_RETURN_IF_ERROR(Agree(model->target().ranks.get(), "creating a context", made.status()));
  std::unique_ptr<Context> context(new Context(std::move(model), *std::move(made)));
  const ServingProgram& program = context->program_;
  const ContextOptions& limits = program.options;
  MOE_ASSIGN_OR_RETURN(context->runner_, StepRunner::Create(*context->model_, program));
  const int64_t words =
      std::max<int64_t>(limits.chunk_tokens * std::ssize(program.recorded) * program.info.top_k, 1);
  const Target& target = context->model_->target();
  StatusOr<Buffer> fetched = target.device->Allocate(words * sizeof(int32_t), Memory::kStaging);
  MOE_RETURN_IF_ERROR(Agree(target.ranks.get(), "allocating for a context", fetched.status()));
  context->fetched_ = *std::move(fetched);
  context->book_ =
      std::make_unique<PageBook>(program.pages, limits.max_sequences, limits.max_length);
  context->parts_.reserve(limits.max_sequences);
  context->votes_.resize(target.planning.ranks);
  return context;
}

Status Context::Step(std::span<const Extension> extensions, const StepBuffers& buffers) {
  MOE_RETURN_IF_ERROR(failure_);
  Communicator* ranks = model_->target().ranks.get();
  const Status checked = CheckStep(program_, *book_, extensions, buffers);
  Cursor cursor;
  int64_t all_rows = 0;
  const int team = model_->target().planning.tensor_ranks;
  const uint64_t digest = team > 1 && checked.ok() ? DigestOf(extensions, buffers) : 0;
  for (bool more = true; more;) {
    Round mine = checked.ok() ? TakeParts(extensions, cursor) : Round{.refused = 1};
    mine.digest = digest;
    const StatusOr<Round> round = Vote(mine);
    if (!round.ok()) return failure_ = round.status();
    if (round->refused != 0) return Agree(ranks, "refusing a step", checked);
    MOE_RETURN_IF_ERROR(RequireAlikeInTeams(std::span<const Round>(votes_), team,
                                            "extensions of the same sequences"));
    if (round->rows > 0) failure_ = RunParts(extensions, buffers, *round, cursor);
    if (!failure_.ok()) {
      if (ranks != nullptr) ranks->Abort(failure_);
      // Queued copies may still name the caller's buffers.
      runner_->Synchronize().IgnoreError();
      return failure_;
    }
    all_rows += round->all_rows / team;
    more = round->more != 0;
  }
  if (buffers.tokens_of_all_ranks != nullptr) *buffers.tokens_of_all_ranks = all_rows;
  return OkStatus();
}

Status Context::Refuse(const Status& cause) {
  MOE_RETURN_IF_ERROR(failure_);
  if (const StatusOr<Round> round = Vote({.refused = 1}); !round.ok()) {
    return failure_ = round.status();
  }
  return Agree(model_->target().ranks.get(), "refusing a step", cause);
}

// Packs what is left of the extensions, in order, into a run as full as the context allows.
Context::Round Context::TakeParts(std::span<const Extension> extensions, Cursor& cursor) {
  parts_.clear();
  int64_t rows = 0;
  int64_t outputs_left = program_.options.chunk_logits;
  int64_t entries = 0;
  while (cursor.extension < extensions.size() && rows < program_.options.chunk_tokens &&
         outputs_left > 0) {
    const Extension& extension = extensions[cursor.extension];
    const int64_t left = std::ssize(extension.tokens) - cursor.first;
    Part part{cursor.extension, cursor.first, std::min(left, program_.options.chunk_tokens - rows),
              0};
    if (extension.logits == Logits::kAll) {
      part.outputs = part.rows = std::min(part.rows, outputs_left);
    } else if (extension.logits == Logits::kLast && part.rows == left) {
      part.outputs = 1;
    }
    entries += CeilDiv(book_->length(extension.sequence) + part.rows, kPageTokens);
    if (entries > program_.MaxTableEntries()) break;
    parts_.push_back(part);
    rows += part.rows;
    outputs_left -= part.outputs;
    cursor.first = part.rows == left ? 0 : cursor.first + part.rows;
    cursor.extension += part.rows == left ? 1 : 0;
  }
  return {.rows = rows,
          .all_rows = rows,
          .outputs = program_.options.chunk_logits - outputs_left,
          .prompts = rows != std::ssize(parts_),
          .more = cursor.extension < extensions.size()};
}

uint64_t Context::DigestOf(std::span<const Extension> extensions,
                           const StepBuffers& buffers) const {
  uint64_t digest = 0;
  const auto add = [&](const auto&... spans) {
    ((digest = XXH3_64bits_withSeed(spans.data(), spans.size_bytes(), digest)), ...);
  };
  const auto one = [](const auto& value) { return std::span(&value, 1); };
  for (const auto& [sequence, tokens, logits, sampling] : extensions) {
    const int64_t length = book_->length(sequence);
    add(one(sequence), one(length), tokens, one(logits), one(sampling.temperature),
        one(sampling.top_p), one(sampling.top_k), one(sampling.seed));
  }
  add(buffers.replayed_routing);
  return digest;
}

StatusOr<Context::Round> Context::Vote(const Round& mine) {
  MOE_RETURN_IF_ERROR(
      GatherFromRanks<Round>(model_->target().ranks.get(), "the start of a step", mine, votes_));
  Round all;
  for (const Round& vote : votes_) {
    all.rows = std::max(all.rows, vote.rows);
    all.all_rows += vote.all_rows;
    all.outputs = std::max(all.outputs, vote.outputs);
    all.prompts |= vote.prompts;
    all.more |= vote.more;
    all.refused |= vote.refused;
  }
  return all;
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
                         const Round& round, Cursor& done) {
  const StepRunner::Bucket& bucket = runner_->BucketFor(round.rows, /*decode=*/round.prompts == 0);
  for (const Part& part : parts_) {
    const int sequence = extensions[part.extension].sequence;
    if (const int32_t shared = book_->Unshare(sequence); shared >= 0) {
      MOE_RETURN_IF_ERROR(runner_->CopyPage(book_->pages(sequence).back(), shared));
    }
  }
  const Sizes sizes = StageParts(extensions, bucket);
  const int64_t rows = sizes[Symbol::kTokens];
  const int64_t outputs = sizes[Symbol::kOutputs];
  const int64_t top_k = program_.info.top_k;
  const int64_t ids_a_token = program_.info.moe_layers * top_k;
  for (size_t layer = 0; rows > 0 && layer < program_.replayed.size(); ++layer) {
    CopyRows(&buffers.replayed_routing[done.tokens * ids_a_token + layer * top_k], ids_a_token,
             static_cast<int32_t*>(bucket.staged[program_.replayed[layer]]), top_k, rows, top_k);
  }
  Sizes most = sizes;
  most[Symbol::kTokens] = round.rows;
  // All teams gather their logits in one call.
  if (model_->target().planning.tensor_ranks > 1) most[Symbol::kOutputs] = round.outputs;
  MOE_RETURN_IF_ERROR(runner_->Run(bucket, sizes, most));

  auto* routing = reinterpret_cast<int32_t*>(fetched_.get());
  const size_t recorded_layers =
      rows == 0 || buffers.recorded_routing.empty() ? 0 : program_.recorded.size();
  for (size_t layer = 0; layer < recorded_layers; ++layer) {
    MOE_RETURN_IF_ERROR(runner_->Fetch(routing + layer * rows * top_k, program_.recorded[layer],
                                       rows * top_k * sizeof(int32_t)));
  }
  MOE_RETURN_IF_ERROR(runner_->Synchronize());
  // A copy to the caller's memory blocks without a deadline, so it starts only now.
  if (!buffers.logits.empty()) {
    const int64_t vocabulary = program_.info.vocabulary;
    MOE_RETURN_IF_ERROR(runner_->Fetch(buffers.logits.data() + done.outputs * vocabulary,
                                       program_.values.logits,
                                       outputs * vocabulary * sizeof(float)));
    MOE_RETURN_IF_ERROR(runner_->Synchronize());
  }

  for (size_t layer = 0; layer < recorded_layers; ++layer) {
    CopyRows(routing + layer * rows * top_k, top_k,
             &buffers.recorded_routing[done.tokens * ids_a_token + layer * top_k], ids_a_token,
             rows, top_k);
  }
  const int32_t* next_tokens = runner_->next_tokens();
  for (const Part& part : parts_) {
    next_tokens += part.outputs;
    if (buffers.next_tokens.empty()) continue;
    int32_t& next = buffers.next_tokens[part.extension];
    if (part.outputs == 0) {
      next = kTokenNone;
    } else {
      next = next_tokens[-1] == kNoSample ? kTokenNotFinite : next_tokens[-1];
    }
  }
  done.tokens += rows;
  done.outputs += outputs;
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

Status Context::Share(int sequence, int source, int64_t length) {
  MOE_RETURN_IF_ERROR(CheckSequence(program_, sequence));
  MOE_ASSIGN_OR_RETURN(const int64_t held, Length(source));
  MOE_REQUIRE(length >= 0 && length <= held, "sequence ", source, " has ", held,
              " tokens and cannot share ", length);
  book_->Share(sequence, source, length);
  return OkStatus();
}

int64_t Context::free_tokens() const { return book_->free_pages() * kPageTokens; }

StatusOr<std::vector<int64_t>> Context::ExpertLoad() {
  MOE_RETURN_IF_ERROR(failure_);
  MOE_REQUIRE(program_.options.count_load, "the context was not made to count the experts' load");
  const int64_t experts = program_.info.experts;
  std::vector<int64_t> load(program_.loads.size() * experts);
  if (model_->target().planning.index_in_team() > 0) return load;
  Status status;
  for (size_t layer = 0; layer < program_.loads.size(); ++layer) {
    status.Update(
        runner_->Fetch(&load[layer * experts], program_.loads[layer], experts * sizeof(int64_t)));
  }
  status.Update(runner_->Synchronize());
  MOE_RETURN_IF_ERROR(status);
  return load;
}

StatusOr<int64_t> Context::NonFiniteRows() {
  MOE_RETURN_IF_ERROR(failure_);
  int64_t rows = 0;
  MOE_RETURN_IF_ERROR(runner_->Fetch(&rows, program_.non_finite_rows, sizeof rows));
  MOE_RETURN_IF_ERROR(runner_->Synchronize());
  return rows;
}

}  // namespace moe
