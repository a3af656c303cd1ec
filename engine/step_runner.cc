#include "engine/step_runner.h"

#include <algorithm>

#include "engine/agreement.h"
#include "engine/shared_arena.h"
#include "scheduler/planner.h"

namespace moe {
namespace {

int64_t LargestArena(std::span<const StepRunner::Bucket> buckets) {
  int64_t bytes = 0;
  for (const auto& bucket : buckets) bytes = std::max(bytes, bucket.plan.arena_bytes);
  return bytes;
}

}  // namespace

StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(const Model& model,
                                                         const ServingProgram& program) {
  const Target& target = model.target();
  Communicator* ranks = target.ranks.get();
  std::unique_ptr<StepRunner> runner(new StepRunner(program, ranks));
  const Status status = runner->PlanAndAllocate(model);
  std::string collectives;
  for (const Bucket& bucket : runner->buckets_) {
    collectives += Cat(bucket.plan.bucket[Symbol::kTokens], ":", bucket.plan.CollectiveHash(), " ");
  }
  MOE_RETURN_IF_ERROR(Agree(
      ranks, "planning the steps", status,
      {{"the order of their collectives; give all the same options and version", collectives}}));
  if (SharesArenas(target)) {
    const int64_t bytes = LargestArena(runner->buckets_);
    MOE_ASSIGN_OR_RETURN(runner->shared_arena_, ranks->AllocateShared(bytes));
    runner->arena_ = runner->shared_arena_.get();
    runner->device_bytes_ += bytes;
  }
  const bool captures =
      target.device->info().can_capture && (ranks == nullptr || ranks->can_capture());
  Status ready = captures ? runner->CaptureDecodeBuckets() : OkStatus();
  if (ready.ok()) ready = runner->stream_->Synchronize();
  MOE_RETURN_IF_ERROR(Agree(ranks, "preparing the steps", ready));
  return runner;
}

Status StepRunner::PlanAndAllocate(const Model& model) {
  const Target& target = model.target();
  const ContextOptions& options = program_.options;
  MOE_ASSIGN_OR_RETURN(stream_, target.device->CreateStream(Priority::kNormal));
  for (const int64_t tokens : BucketSizes(std::min(options.max_sequences, options.chunk_tokens))) {
    MOE_RETURN_IF_ERROR(AddBucket(target, tokens, /*decode=*/true));
  }
  for (const int64_t tokens : BucketSizes(options.chunk_tokens)) {
    if (tokens > 1) MOE_RETURN_IF_ERROR(AddBucket(target, tokens, /*decode=*/false));
  }
  return AllocateMemory(model);
}

Status StepRunner::AddBucket(const Target& target, int64_t tokens, bool decode) {
  Bucket bucket{.decode = decode};
  MOE_ASSIGN_OR_RETURN(bucket.plan, program_.MakePlan(target, tokens, decode));
  MOE_RETURN_IF_ERROR(executor_.Reserve(*target.device, bucket.plan));

  std::vector<ValueId> inputs = program_.graph.WithRole(Role::kInput);
  std::iter_swap(std::ranges::find(inputs, program_.values.page_table), inputs.end() - 1);
  bucket.inputs.Reserve(kSymbolCount * sizeof(int32_t));
  bucket.inputs.Add(program_.graph, inputs, bucket.plan.bucket);
  buckets_.push_back(std::move(bucket));
  return OkStatus();
}

Status StepRunner::AllocateMemory(const Model& model) {
  const Graph& graph = program_.graph;
  int64_t input_bytes = 0;
  for (const Bucket& bucket : buckets_) input_bytes = std::max(input_bytes, bucket.inputs.bytes());
  ValueBlock block;
  const int64_t inputs_at = block.Reserve(input_bytes);
  const int64_t arena_at = block.Reserve(SharesArenas(model.target()) ? 0 : LargestArena(buckets_));
  const Sizes largest = program_.Bucket(program_.options.chunk_tokens);
  block.Add(graph, graph.WithRole(Role::kOutput), largest);
  block.Add(graph, graph.WithRole(Role::kState), largest);

  device_bytes_ = block.bytes();
  const std::string purpose =
      Cat("a KV cache of ", program_.options.cache_tokens, " tokens (",
          ByteCount(program_.CacheBytes()), ") and steps of ", program_.options.chunk_tokens);
  MOE_ASSIGN_OR_RETURN(memory_, model.target().Allocate(device_bytes_, purpose));
  Device& device = *model.target().device;
  const ValueId next_tokens = program_.values.next_tokens;
  const int64_t staging_bytes = input_bytes + graph.values[next_tokens].type.Bytes(largest);
  MOE_ASSIGN_OR_RETURN(staging_, device.Allocate(staging_bytes, Memory::kStaging));
  std::fill_n(staging_.get(), staging_bytes, std::byte{0});
  next_tokens_ = reinterpret_cast<int32_t*>(staging_.get() + input_bytes);
  inputs_ = memory_.get() + inputs_at;
  arena_ = memory_.get() + arena_at;
  for (Bucket& bucket : buckets_) {
    bucket.addresses = model.Addresses(graph);
    block.Bind(memory_.get(), bucket.addresses);
    if (device.info().writes_staging) bucket.addresses[next_tokens] = next_tokens_;
    bucket.inputs.Bind(inputs_, bucket.addresses);
    bucket.staged.resize(graph.values.size());
    bucket.inputs.Bind(staging_.get(), bucket.staged);
  }
  const auto clear = [&](ValueId counter) {
    return stream_->Fill(buckets_.front().addresses[counter], 0,
                         graph.values[counter].type.Bytes());
  };
  for (const ValueId load : program_.loads) MOE_RETURN_IF_ERROR(clear(load));
  return clear(program_.non_finite_rows);
}

// A decode step is many short kernels, which the host could not launch as fast as they run.
Status StepRunner::CaptureDecodeBuckets() {
  for (Bucket& bucket : buckets_) {
    if (!bucket.decode) continue;
    const Bindings bindings{bucket.addresses, arena_, bucket.plan.bucket,
                            reinterpret_cast<const int32_t*>(inputs_)};
    MOE_ASSIGN_OR_RETURN(bucket.recording, stream_->Capture([&] {
      return executor_.Run(bucket.plan, bindings, *stream_);
    }));
  }
  return OkStatus();
}

const StepRunner::Bucket& StepRunner::BucketFor(int64_t tokens, bool decode) const {
  return *std::ranges::find_if(buckets_, [&](const Bucket& bucket) {
    return bucket.decode == decode && bucket.plan.bucket[Symbol::kTokens] >= tokens;
  });
}

Status StepRunner::Run(const Bucket& bucket, const Sizes& live, const Sizes& most) {
  const Plan& plan = bucket.plan;
  // A peer may replay while this rank is observed, so a captured bucket always runs at full size.
  const Sizes bounds = bucket.recording != nullptr ? plan.bucket : plan.Bounds(most);

  auto* staged = reinterpret_cast<int32_t*>(staging_.get());
  std::ranges::copy(plan.LiveCounts(bounds, live), staged);
  const auto* table = static_cast<const int32_t*>(bucket.staged[program_.values.page_table]);
  const int64_t words = table + live[Symbol::kTableEntries] - staged;
  MOE_RETURN_IF_ERROR(stream_->Copy(inputs_, staged, words * sizeof(int32_t)));
  MOE_RETURN_IF_ERROR(RunPlan(bucket, live, bounds));
  const void* sampled = bucket.addresses[program_.values.next_tokens];
  if (sampled == next_tokens_) return OkStatus();
  return stream_->Copy(next_tokens_, sampled, live[Symbol::kOutputs] * sizeof(int32_t));
}

Status StepRunner::RunPlan(const Bucket& bucket, const Sizes& live, const Sizes& bounds) {
  const bool captured = bucket.recording != nullptr;
  if (captured && observer_ == nullptr) return stream_->Replay(*bucket.recording);

  const bool exact = bounds[Symbol::kTokens] == live[Symbol::kTokens] &&
                     bounds[Symbol::kOutputs] == live[Symbol::kOutputs] && !captured;
  const auto* live_counts = exact ? nullptr : reinterpret_cast<const int32_t*>(inputs_);
  return executor_.Run(bucket.plan, {bucket.addresses, arena_, bounds, live_counts}, *stream_,
                       observer_);
}

Status StepRunner::CopyPage(int32_t target, int32_t source) {
  for (const ValueId id : program_.values.caches) {
    auto* cache = static_cast<std::byte*>(buckets_.front().addresses[id]);
    const int64_t bytes = program_.graph.values[id].type.Bytes();
    MOE_RETURN_IF_ERROR(stream_->Copy(cache + target * bytes, cache + source * bytes, bytes));
  }
  return OkStatus();
}

Status StepRunner::Fetch(void* host, ValueId value, int64_t bytes) {
  return stream_->Copy(host, buckets_.front().addresses[value], bytes);
}

}  // namespace moe
