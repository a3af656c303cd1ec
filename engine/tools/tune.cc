#include "engine/tools/tune.h"

#include <algorithm>
#include <random>

#include "engine/context.h"
#include "engine/kernels/kernel_source.h"
#include "engine/tools/footprint.h"
#include "engine/tools/json.h"
#include "engine/tools/tuner.h"
#include "engine/train/trainer.h"
#include "graph/validate.h"

namespace moe::tools {
namespace {

// Those of `serve` and `train`.
constexpr int64_t kTunedBatch = 64;
constexpr int64_t kTunedTrainingBatch = 8;
constexpr int64_t kTunedTrainingLength = 512;
constexpr int64_t kTunedHistory = 1024;

// An observed context launches its steps one by one, where it would replay them.
class Bystander final : public Observer {
 public:
  Status Before(const Step&, int, Stream&) override { return OkStatus(); }
  Status After(const Step&, int, Stream&) override { return OkStatus(); }
};

std::vector<int32_t> DrawTokens(std::mt19937& random, int64_t count, int64_t vocabulary) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % vocabulary);
  return tokens;
}

// A context that takes random tokens.
class Rehearsal {
 public:
  Status Open(std::shared_ptr<const Model> model, const ContextOptions& options) {
    MOE_ASSIGN_OR_RETURN(context_, Context::Create(std::move(model), options));
    context_->Observe(&bystander_);
    return OkStatus();
  }

  // One step, in which the first sequences get `each` of `tokens` tokens after their first `kept`.
  Status Step(int64_t tokens, int64_t each, int64_t kept) {
    const std::vector<int32_t> ids =
        DrawTokens(random_, tokens, context_->program().info.vocabulary);
    std::vector<Extension> extensions;
    for (int64_t first = 0; first < tokens; first += each) {
      const int sequence = static_cast<int>(extensions.size());
      MOE_RETURN_IF_ERROR(context_->Truncate(sequence, kept));
      extensions.push_back(
          {sequence, std::span(ids).subspan(first, std::min(each, tokens - first))});
    }
    std::vector<int32_t> next(extensions.size());
    return context_->Step(extensions, {.next_tokens = next});
  }

 private:
  std::mt19937 random_;
  Bystander bystander_;
  std::unique_ptr<Context> context_;
};

Status RehearsePrompts(const std::shared_ptr<const Model>& model, const LanguageInfo& info,
                       const TuneRequest& request) {
  const int64_t length = std::min(request.chunk_tokens, info.context_length);
  Rehearsal rehearsal;
  MOE_RETURN_IF_ERROR(rehearsal.Open(model, {.max_sequences = CeilDiv(request.chunk_tokens, length),
                                             .max_length = length,
                                             .chunk_tokens = request.chunk_tokens}));
  for (const int64_t tokens : BucketSizes(request.chunk_tokens)) {
    MOE_RETURN_IF_ERROR(rehearsal.Step(tokens, length, /*kept=*/0));
  }
  return OkStatus();
}

Status RehearseDecoding(const std::shared_ptr<const Model>& model, const TuneRequest& request,
                        int64_t history) {
  Rehearsal rehearsal;
  MOE_RETURN_IF_ERROR(
      rehearsal.Open(model, {.max_sequences = request.batch,
                             .max_length = history + 1,
                             .chunk_tokens = std::max(request.chunk_tokens, request.batch)}));
  if (history > 0)
    MOE_RETURN_IF_ERROR(rehearsal.Step(request.batch * history, history, /*kept=*/0));
  for (const int64_t sequences : BucketSizes(request.batch)) {
    MOE_RETURN_IF_ERROR(rehearsal.Step(sequences, 1, history));
  }
  return OkStatus();
}

Status RehearseServing(std::shared_ptr<const Checkpoint> checkpoint, const Target& target,
                       const LanguageInfo& info, const TuneRequest& request, const Tuner& tuner) {
  MOE_ASSIGN_OR_RETURN(const auto model, Model::Load(std::move(checkpoint), target));
  // Only attention depends on what came before, which a CPU would take minutes to compute.
  MOE_ASSIGN_OR_RETURN(const ServingProgram program,
                       ServingProgram::Make(model->checkpoint(), model->graph(), target, {}));
  MOE_RETURN_IF_ERROR(program.MakePlan(target, 1, /*decode=*/true).status());
  const bool attends =
      tuner.HasContest("paged_attention") || tuner.HasContest("paged_latent_attention");
  const int64_t history = attends ? request.length - 1 : 0;
  // Decoding goes first, or a prompt of one token would be timed in its place.
  MOE_RETURN_IF_ERROR(RehearseDecoding(model, request, history));
  return RehearsePrompts(model, info, request);
}

Status RehearseTraining(const Checkpoint& checkpoint, const Target& target,
                        const LanguageInfo& info, const TuneRequest& request) {
  const int64_t tokens = request.batch * request.length;
  MOE_ASSIGN_OR_RETURN(
      const auto trainer,
      Trainer::Create(
          checkpoint, target,
          {{.max_tokens = tokens, .recompute = request.recompute, .fp8 = request.fp8}}));
  std::mt19937 random;
  // The second pass adds to the gradients of the first, which has a plan of its own.
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<int32_t> ids = DrawTokens(random, tokens, info.vocabulary);
    const Tensor view{ids.data(), DType::kI32, {request.batch, request.length}};
    MOE_RETURN_IF_ERROR(trainer->Forward({{"input_ids", view}}).status());
    MOE_RETURN_IF_ERROR(trainer->Backward());
  }
  // It waits for the last pass.
  return trainer->Update().status();
}

StatusOr<TuneRequest> SettledRequest(TuneRequest request, const LanguageInfo& info,
                                     const DeviceInfo& device) {
  const auto settle = [](std::string_view name, int64_t& option, int64_t fallback,
                         int64_t most) -> Status {
    MOE_REQUIRE(option >= 0 && option <= most, name, " is ", option, ", expected 1 to ", most);
    if (option == 0) option = std::min(fallback, most);
    return OkStatus();
  };
  const bool train = request.train;
  MOE_REQUIRE(train || !request.recompute, "only training can recompute");
  MOE_REQUIRE(train || request.fp8 == Fp8Recipe::kNone, "only training has an FP8 recipe");
  MOE_REQUIRE(!train || request.chunk_tokens == 0, "training has no chunks of a prompt");
  MOE_RETURN_IF_ERROR(settle("the length", request.length,
                             train ? kTunedTrainingLength : kTunedHistory,
                             std::min(info.context_length, kMaxTokens)));
  MOE_RETURN_IF_ERROR(settle("the batch", request.batch, train ? kTunedTrainingBatch : kTunedBatch,
                             train ? kMaxTokens / request.length : kMaxSequences));
  if (train) return request;
  MOE_RETURN_IF_ERROR(
      settle("the chunk", request.chunk_tokens, device.shares_host_memory ? 512 : 8192,
             std::min(kMaxTokens, kMaxSequences * std::min(info.context_length, kMaxTokens))));
  return request;
}

Json ReportOf(const Contest& contest) {
  const RaceResult& result = contest.result.value();
  Json shapes = Json::array(), rivals = Json::array();
  for (const Tensor& input : contest.problem.inputs) {
    if (input.present()) shapes.push_back(std::vector(input.dims.begin(), input.dims.end()));
  }
  for (size_t i = 0; i < contest.rivals.size(); ++i) {
    rivals.push_back({{"kernel", contest.rivals[i].ToText()}, {"us", 1e6 * result.seconds[i]}});
  }
  return {{"op", contest.problem.op->name},
          {"key", contest.key},
          {"shapes", shapes},
          {"default", rivals.front()},
          {"chosen", rivals[result.winner]},
          {"stored", result.winner != 0},
          {"rivals", rivals}};
}

}  // namespace

StatusOr<std::string> Tune(const std::shared_ptr<const Checkpoint>& checkpoint,
                           const Target& target, const TuneRequest& request) {
  KernelSource& kernels = *target.kernels;
  const KernelPolicy& policy = kernels.selector().policy();
  MOE_REQUIRE(!policy.portable_only && !policy.invariant_only, "with the kernels `",
              policy.portable_only ? "portable" : "invariant",
              "` no timed choice is used, so there is nothing to tune");
  MOE_ASSIGN_OR_RETURN(const LanguageInfo info, LanguageInfo::Of(*checkpoint));
  MOE_ASSIGN_OR_RETURN(const TuneRequest sizes,
                       SettledRequest(request, info, target.device->info()));
  // A cache that cannot be written is better found before the work.
  MOE_RETURN_IF_ERROR(kernels.StoreChoices({}));

  MOE_ASSIGN_OR_RETURN(const auto tuner, Tuner::Create(target, StoredSizeOf(*checkpoint).bytes));
  MOE_RETURN_IF_ERROR(sizes.train ? RehearseTraining(*checkpoint, target, info, sizes)
                                  : RehearseServing(checkpoint, target, info, sizes, *tuner));

  Json json = Header(target);
  json["cache"] = kernels.cache()->path().string();
  json["train"] = sizes.train;
  json["batch"] = sizes.batch;
  json["length"] = sizes.length;
  json["chunk_tokens"] = sizes.chunk_tokens;
  json["problems"] = Json::array();
  TunedChoices choices;
  for (const Contest* contest : tuner->finished()) {
    const size_t winner = contest->result->winner;
    choices[contest->key] = winner == 0 ? "" : contest->rivals[winner].ToText();
    json["problems"].push_back(ReportOf(*contest));
  }
  MOE_RETURN_IF_ERROR(kernels.StoreChoices(choices));
  return Dump(json);
}

}  // namespace moe::tools
