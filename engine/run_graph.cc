#include "engine/run_graph.h"

#include <algorithm>

#include "engine/agreement.h"
#include "engine/shared_arena.h"
#include "engine/value_block.h"
#include "graph/passes/routing.h"
#include "graph/passes/split.h"
#include "graph/validate.h"

namespace moe {
namespace {

// One run of a graph that is no language model, on this rank's share of the tokens.
class PlainRun {
 public:
  PlainRun(const Model& model, const NamedViews& inputs)
      : model_(model),
        target_(model.target()),
        inputs_(inputs),
        graph_(model.graph()),
        executor_(target_.ranks.get()) {}

  StatusOr<NamedResults> Run(const RunOptions& options) {
    const Status prepared = Prepare(options);
    MOE_RETURN_IF_ERROR(AgreeOnRun(target_.ranks.get(), prepared, inputs_, options.record_routing,
                                   Cat(plan_.CollectiveHash())));
    if (SharesArenas(target_)) {
      MOE_ASSIGN_OR_RETURN(shared_arena_, target_.ranks->AllocateShared(plan_.arena_bytes));
      arena_ = shared_arena_.get();
    }
    const auto* live_counts = reinterpret_cast<const int32_t*>(memory_.get());
    Status status = executor_.Run(plan_, {addresses_, arena_, plan_.bucket, live_counts}, *stream_,
                                  options.observer);
    status.Update(executor_.Await(*stream_));
    MOE_RETURN_IF_ERROR(status);

    NamedResults results;
    for (const ValueId id : graph_.WithRole(Role::kOutput)) {
      const TensorType& type = graph_.values[id].type;
      HostTensor host = HostTensor::Zeros(type.dtype, type.Resolve(share_));
      MOE_RETURN_IF_ERROR(Copy(host.bytes.data(), addresses_[id], type.Bytes(live_)));
      host = HostTensor::Of({host.bytes.data(), host.dtype, host.dims},
                            IsFloat(type.dtype) ? DType::kF32 : type.dtype);
      MOE_ASSIGN_OR_RETURN(results[graph_.values[id].name],
                           JoinShares(target_.ranks.get(), target_.planning.tensor_ranks,
                                      std::move(host), type.Resolve(whole_)));
    }
    return results;
  }

 private:
  Status Prepare(const RunOptions& options) {
    if (inputs_.contains("routing.0") && graph_.Find("routing.0") == kAbsent) {
      const std::vector<ValueId> replayed = ReplayRouting(graph_);
      for (size_t i = 0; i < replayed.size(); ++i)
        graph_.values[replayed[i]].name = Cat("routing.", i);
    }
    MOE_ASSIGN_OR_RETURN(whole_, SizesOf(graph_, inputs_));
    MOE_RETURN_IF_ERROR(CheckInputs(graph_, inputs_));
    if (options.record_routing) RecordRouting(graph_);

    // Attention ties tokens together, so then the first team keeps them all.
    const bool tied =
        std::ranges::any_of(graph_.nodes, [](const Node& node) { return node.Is("attention"); });
    const int64_t tokens = whole_[Symbol::kTokens];
    const int64_t share = share_[Symbol::kTokens] =
        tied ? tokens : CeilDiv(tokens, target_.planning.teams());
    const int64_t first = std::min(tokens, share * target_.planning.team());
    live_[Symbol::kTokens] = std::min(share, tokens - first);
    Sizes bucket;
    bucket[Symbol::kTokens] = target_.ranks ? SplittableSize(share) : share;
    MOE_ASSIGN_OR_RETURN(plan_, target_.MakePlan(graph_, bucket));
    MOE_RETURN_IF_ERROR(Allocate());

    const auto counts = plan_.LiveCounts(plan_.bucket, live_);
    MOE_RETURN_IF_ERROR(Copy(memory_.get(), counts.data(), sizeof counts));
    for (const ValueId id : graph_.WithRole(Role::kInput)) {
      const TensorType& type = graph_.values[id].type;
      Tensor given = inputs_.at(graph_.values[id].name);
      if (type.symbol != Symbol::kNone)
        given.data = given.as<std::byte>() + first * type.dims.Count() * SizeOf(given.dtype);
      given.dims = type.Resolve(live_);
      const HostTensor host = HostTensor::Of(given, type.dtype);
      MOE_RETURN_IF_ERROR(Copy(addresses_[id], host.bytes.data(), std::ssize(host.bytes)));
    }
    return OkStatus();
  }

  Status Allocate() {
    ValueBlock block;
    block.Reserve(kSymbolCount * sizeof(int32_t));
    const int64_t arena_at = block.Reserve(SharesArenas(target_) ? 0 : plan_.arena_bytes);
    block.Add(graph_, graph_.WithRole(Role::kInput), plan_.bucket);
    block.Add(graph_, graph_.WithRole(Role::kOutput), plan_.bucket);
    MOE_ASSIGN_OR_RETURN(memory_,
                         target_.Allocate(block.bytes(), Cat(share_[Symbol::kTokens], " tokens")));
    arena_ = memory_.get() + arena_at;
    addresses_ = model_.Addresses(graph_);
    block.Bind(memory_.get(), addresses_);
    MOE_ASSIGN_OR_RETURN(stream_, target_.device->CreateStream(Priority::kNormal));
    return executor_.Reserve(*target_.device, plan_);
  }

  Status Copy(void* to, const void* from, int64_t bytes) {
    MOE_RETURN_IF_ERROR(stream_->Copy(to, from, bytes));
    return stream_->Synchronize();
  }

  const Model& model_;
  const Target& target_;
  const NamedViews& inputs_;
  Graph graph_;
  Sizes whole_;
  Sizes share_;  // The most that any rank has.
  Sizes live_;   // What this rank has.
  Plan plan_;
  Buffer memory_;  // The live counts, the arena, the inputs and the outputs.
  Buffer shared_arena_;
  std::byte* arena_ = nullptr;
  std::vector<void*> addresses_;
  Executor executor_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace

StatusOr<NamedResults> RunModel(const std::shared_ptr<const Model>& model, const NamedViews& inputs,
                                const RunOptions& options) {
  const StatusOr<LanguageInfo> info = LanguageInfo::Of(model->checkpoint());
  return info.ok() ? RunLanguageModel(model, *info, inputs, options)
                   : PlainRun(*model, inputs).Run(options);
}

}  // namespace moe
