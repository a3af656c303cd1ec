// RunModel for a language model: its batch goes through a context, like any other use of it.

#include <algorithm>

#include "engine/agreement.h"
#include "engine/context.h"
#include "engine/run_graph.h"
#include "ops/cpu/machine.h"

namespace moe {
namespace {

// Sequences in flight, and rows of logits in a run.
constexpr int64_t kSequencesAtOnce = 64;
constexpr int64_t kLogitsAtOnce = 2048;

Dims Extended(const Dims& dims, std::initializer_list<int64_t> more) {
  std::vector<int64_t> extents(dims.begin(), dims.end());
  extents.insert(extents.end(), more);
  return Dims(extents);
}

Status CheckInputs(const LanguageInfo& info, const NamedViews& inputs) {
  MOE_REQUIRE(inputs.contains("input_ids"), "the input input_ids is missing");
  for (const auto& [name, tensor] : inputs) {
    MOE_REQUIRE(name == "input_ids" || name == "routing", "the model has no input ", Quoted(name),
                "; it takes input_ids, and routing to replay");
  }
  const Tensor& ids = inputs.at("input_ids");
  MOE_REQUIRE((ids.dims.rank() == 1 || ids.dims.rank() == 2) && ids.dims.Count() > 0,
              "input_ids is ", ids.dims, ", expected [batch, length] with at least one token");
  MOE_RETURN_IF_ERROR(CheckIndices("input_ids", ids, info.vocabulary, "token id"));
  if (!inputs.contains("routing")) return OkStatus();
  MOE_REQUIRE(info.top_k > 0, "replaying routing needs a model with MoE layers, all of one shape");
  const Tensor& routing = inputs.at("routing");
  const Dims expected = Extended(ids.dims, {info.moe_layers, info.top_k});
  MOE_REQUIRE(routing.dims == expected, "routing is ", routing.dims, ", expected ", expected);
  return CheckIndices("routing", routing, info.experts, "expert");
}

// Every rank ends with all the logits, and one of several also holds its own share meanwhile.
Status CheckRoomForLogits(const LanguageInfo& info, const Dims& ids, const PlanOptions& planning) {
  const int ranks = planning.ranks, teams = planning.teams();
  const int64_t bytes = ids.Count() * info.vocabulary * SizeOf(DType::kF32);
  const int64_t free = cpu::Machine().FreeBytes();
  if ((teams > 1 ? (ranks + 1) * (bytes / teams) : bytes) <= free) return OkStatus();
  return OutOfMemory("not enough host memory: the logits, f32", Extended(ids, {info.vocabulary}),
                     ", take ", ByteCount(bytes), ranks > 1 ? " on each rank" : "", ", and ",
                     ByteCount(free), " is free; run fewer tokens at a time");
}

}  // namespace

StatusOr<NamedResults> RunLanguageModel(const std::shared_ptr<const Model>& model,
                                        const LanguageInfo& info, const NamedViews& inputs,
                                        const RunOptions& options) {
  const Target& target = model->target();
  Status checked = CheckInputs(info, inputs);
  if (checked.ok())
    checked = CheckRoomForLogits(info, inputs.at("input_ids").dims, target.planning);
  MOE_RETURN_IF_ERROR(AgreeOnRun(target.ranks.get(), checked, inputs, options.record_routing));
  HostTensor ids = HostTensor::Of(inputs.at("input_ids"), DType::kI32);
  const bool replay = inputs.contains("routing");
  HostTensor replayed = replay ? HostTensor::Of(inputs.at("routing"), DType::kI32) : HostTensor{};

  // Each team takes a run of `share` sequences; the last teams' runs may be short or empty.
  const int64_t length = ids.dims[ids.dims.rank() - 1];
  const int64_t batch = ids.dims.Count() / length;
  const int64_t share = CeilDiv(batch, target.planning.teams());
  const int64_t start = std::min(batch, share * target.planning.team());
  const int64_t mine = std::min(share, batch - start);
  const int64_t at_once =
      std::clamp<int64_t>(kLogitsAtOnce / length, 1, std::min(share, kSequencesAtOnce));
  MOE_ASSIGN_OR_RETURN(const auto context,
                       Context::Create(model, {.max_sequences = at_once,
                                               .max_length = length,
                                               .chunk_logits = kLogitsAtOnce,
                                               .record_routing = options.record_routing,
                                               .replay_routing = replay}));
  context->Observe(options.observer);
  HostTensor logits = HostTensor::Zeros(DType::kF32, {share, length, info.vocabulary});
  HostTensor recorded = HostTensor::Zeros(
      DType::kI32, {options.record_routing ? share : 0, length, info.moe_layers, info.top_k});

  for (int64_t done = 0; done < share; done += at_once) {
    const int64_t first = std::min(done, mine);
    const int64_t count = std::min(at_once, mine - first);
    const auto of_share = [&](auto all) {
      return all.subspan(all.size() / share * first, all.size() / share * count);
    };
    const auto of_batch = [&](auto all) {
      return all.subspan(all.size() / batch * (start + first), all.size() / batch * count);
    };
    std::vector<Extension> extensions;
    for (int sequence = 0; sequence < count; ++sequence) {
      MOE_RETURN_IF_ERROR(context->Truncate(sequence, 0));
      extensions.push_back({sequence,
                            of_batch(ids.elements<int32_t>()).subspan(sequence * length, length),
                            Logits::kAll});
    }
    MOE_RETURN_IF_ERROR(
        context->Step(extensions, {.logits = of_share(logits.elements<float>()),
                                   .recorded_routing = of_share(recorded.elements<int32_t>()),
                                   .replayed_routing = of_batch(replayed.elements<int32_t>())}));
  }
  NamedResults results;
  const int team_size = target.planning.tensor_ranks;
  MOE_ASSIGN_OR_RETURN(results["logits"],
                       JoinShares(target.ranks.get(), team_size, std::move(logits),
                                  Extended(ids.dims, {info.vocabulary})));
  if (options.record_routing) {
    MOE_ASSIGN_OR_RETURN(results["routing"],
                         JoinShares(target.ranks.get(), team_size, std::move(recorded),
                                    Extended(ids.dims, {info.moe_layers, info.top_k})));
  }
  return results;
}

}  // namespace moe
