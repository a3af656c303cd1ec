#include "engine/stepper.h"

#include <algorithm>
#include <limits>

#include "engine/agreement.h"
#include "engine/lent_memory.h"
#include "engine/shared_arena.h"
#include "engine/tensor_team.h"
#include "engine/value_block.h"
#include "graph/passes/split.h"
#include "scheduler/planner.h"

namespace moe {
namespace {

// The caller samples, and sees for itself what is not finite.
void LeaveOutWhatAContextAdds(ServingProgram& program) {
  std::erase_if(program.graph.nodes, [](const Node& node) { return node.Is("sample"); });
  for (Node& node : program.graph.nodes)
    std::ranges::replace(node.inputs, program.non_finite_rows, kAbsent);
}

// A context's chunk is cut to what its cache holds, but the caller's tensors may be padded.
void GrantPadding(const ContextOptions& asked, bool splits, ContextOptions& limits) {
  if (asked.chunk_tokens <= limits.chunk_tokens) return;
  limits.chunk_tokens = splits ? SplittableSize(asked.chunk_tokens) : asked.chunk_tokens;
  limits.chunk_logits = std::clamp(asked.chunk_logits, limits.chunk_logits, limits.chunk_tokens);
}

const Plan* PlanFor(const std::vector<Plan>& plans, int64_t tokens) {
  const auto found = std::ranges::lower_bound(
      plans, tokens, {}, [](const Plan& plan) { return plan.bucket[Symbol::kTokens]; });
  return found == plans.end() ? nullptr : &*found;
}

}  // namespace

StatusOr<std::unique_ptr<Stepper>> Stepper::Create(std::shared_ptr<const Model> model,
                                                   const ContextOptions& options) {
  auto stepper = std::make_unique<Stepper>();
  stepper->model_ = std::move(model);
  const Status planned = stepper->MakePlans(options);
  std::string collectives;
  for (const auto* plans : {&stepper->prompt_plans_, &stepper->decode_plans_}) {
    for (const Plan& plan : *plans) collectives += Cat(plan.CollectiveHash(), " ");
  }
  MOE_RETURN_IF_ERROR(Agree(stepper->target().ranks.get(), "creating a stepper", planned,
                            {{"the stepper's options", collectives}}));
  return stepper;
}

Status Stepper::MakePlans(const ContextOptions& options) {
  MOE_RETURN_IF_ERROR(RefuseTensorTeam(target(), "a stepper"));
  MOE_ASSIGN_OR_RETURN(
      program_, ServingProgram::Make(model_->checkpoint(), model_->graph(), target(), options));
  LeaveOutWhatAContextAdds(program_);
  GrantPadding(options, /*splits=*/target().ranks != nullptr, program_.options);
  // The caller's cache and tables may have any size. Neither lies in an arena.
  program_.pages = std::numeric_limits<int32_t>::max();
  executor_ = Executor(target().ranks.get());
  const ContextOptions& limits = program_.options;
  const Sizes largest = program_.Bucket(limits.chunk_tokens);
  MOE_ASSIGN_OR_RETURN(counter_, RowCounter::Create(target(), largest, /*batches=*/true));

  int64_t arena_bytes = counter_.arena_bytes();
  for (const bool decode : {false, true}) {
    for (const int64_t tokens :
         BucketSizes(decode ? largest[Symbol::kSequences] : limits.chunk_tokens)) {
      MOE_ASSIGN_OR_RETURN(Plan plan, program_.MakePlan(ForLentArenas(target()), tokens, decode));
      MOE_RETURN_IF_ERROR(executor_.Reserve(*target().device, plan));
      arena_bytes = std::max(arena_bytes, plan.arena_bytes);
      (decode ? decode_plans_ : prompt_plans_).push_back(std::move(plan));
    }
  }
  const auto bytes_of = [&](ValueId id) { return program_.graph.values[id].type.Bytes(largest); };
  ValueBlock block;
  block.Reserve(RowCounter::kCountsBytes);
  positions_at_ = block.Reserve(bytes_of(program_.values.positions));
  table_starts_at_ = block.Reserve(bytes_of(program_.values.table_starts));
  sequences_at_ = block.Reserve(bytes_of(program_.values.sequences));
  arena_at_ = block.Reserve(arena_bytes);
  bytes_ = block.bytes();
  addresses_ = model_->Addresses(program_.graph);
  return OkStatus();
}

Status Stepper::Run(const RaggedStep& step, Stream& stream) const {
  const bool on_host = target().device->info().shares_host_memory;
  MOE_RETURN_IF_ERROR(CheckRaggedStep(program_, step, /*contents=*/on_host));
  std::byte* const memory = AlignedStart(step.workspace, bytes_);
  MOE_REQUIRE(memory != nullptr, "the workspace has ", step.workspace.size(), " bytes, expected ",
              workspace_bytes());
  Sizes sizes;
  sizes[Symbol::kSequences] = step.new_tokens.dims[0];
  sizes[Symbol::kOutputs] = step.output_rows.dims[0];
  sizes[Symbol::kTableEntries] = step.page_table.dims.Count();
  sizes[Symbol::kPages] = step.caches.empty() ? 1 : step.caches.front().dims[0];
  const int64_t tokens = step.input_ids.dims[0];
  const int64_t own = std::max({tokens, sizes[Symbol::kSequences], sizes[Symbol::kOutputs]});
  MOE_REQUIRE(step.most_tokens == 0 || step.most_tokens >= own, "most_tokens is ", step.most_tokens,
              ", but this rank has ", own, " tokens, sequences or outputs");
  const int64_t most = target().ranks ? std::max(step.most_tokens, own) : own;
  if (most == 0) return OkStatus();
  const Plan* plan = step.decode ? PlanFor(decode_plans_, most) : nullptr;
  if (plan == nullptr) plan = PlanFor(prompt_plans_, most);
  MOE_REQUIRE(plan != nullptr, "a step of ", most, " tokens is past the stepper's ",
              program_.options.chunk_tokens);
  sizes[Symbol::kTokens] = most;
  sizes = plan->Bounds(sizes);

  // It grows once, with the first step of each thread.
  thread_local std::vector<void*> addresses;
  addresses = addresses_;
  const ServingValues& values = program_.values;
  addresses[values.input_ids] = step.input_ids.data;
  addresses[values.page_table] = step.page_table.data;
  addresses[values.output_rows] = step.output_rows.data;
  addresses[values.logits] = step.logits.data;
  addresses[values.positions] = memory + positions_at_;
  addresses[values.table_starts] = memory + table_starts_at_;
  addresses[values.sequences] = memory + sequences_at_;
  for (size_t i = 0; i < values.caches.size(); ++i)
    addresses[values.caches[i]] = step.caches[i].data;
  for (size_t i = 0; i < program_.loads.size(); ++i)
    addresses[program_.loads[i]] = step.load.as<int64_t>() + i * program_.info.experts;

  const RowCounter::Batch batch{step.new_tokens,
                                step.lengths,
                                addresses[values.positions],
                                addresses[values.table_starts],
                                addresses[values.sequences],
                                memory + arena_at_};
  MOE_RETURN_IF_ERROR(counter_.Count(tokens, sizes, memory, stream, &batch));
  const Bindings bindings{addresses, memory + arena_at_, sizes,
                          reinterpret_cast<const int32_t*>(memory)};
  Status status = executor_.Run(*plan, bindings, stream);
  if (on_host) status.Update(Await(stream));
  return status;
}

}  // namespace moe
