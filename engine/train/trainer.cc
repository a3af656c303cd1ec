// The steps of training.

#include "engine/train/trainer.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "engine/agreement.h"
#include "engine/tensor_team.h"
#include "engine/train/batch.h"
#include "engine/train/router_biases.h"
#include "engine/train/update_graphs.h"
#include "graph/passes/differentiate.h"

namespace moe {
namespace {

struct BatchCounts {
  int64_t rows;
  int64_t tokens;
  int64_t targets;
  uint64_t digest;  // In a tensor team.
};

uint64_t DigestOf(const Batch& batch) {
  uint64_t digest = 0;
  for (const auto& [name, tensor] : batch.tensors)
    digest = XXH3_64bits_withSeed(tensor.bytes.data(), tensor.bytes.size(), digest);
  return digest;
}

template <typename T>
std::span<const std::byte> BytesOfOne(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

Status DownloadFloats(TrainingMachine& machine, std::string_view name, std::span<float> floats) {
  return machine.Download(name, std::as_writable_bytes(floats));
}

}  // namespace

StatusOr<Losses> Trainer::Forward(const NamedViews& inputs, bool evaluate) {
  StatusOr<Batch> batch = Batch::Make(program_, inputs);
  if (batch.ok() && batch->rows > max_tokens_) {
    batch = InvalidArgument("the inputs have ", batch->rows,
                            " tokens, but the trainer was made for at most ", max_tokens_,
                            " (max_tokens)");
  }
  MOE_RETURN_IF_ERROR(Agree(ranks(), "starting a forward pass", batch.status(),
                            {{"evaluating", evaluate ? "yes" : "no", /*shown=*/true}}));
  std::vector<BatchCounts> all(program_.ranks);
  const int team = machine_->target().planning.tensor_ranks;
  MOE_RETURN_IF_ERROR(GatherFromRanks<BatchCounts>(
      ranks(), "counting tokens",
      {batch->rows, batch->tokens, batch->targets, team > 1 ? DigestOf(*batch) : 0}, all));
  MOE_RETURN_IF_ERROR(RequireAlikeInTeams(std::span<const BatchCounts>(all), team, "inputs"));
  Losses counts;
  for (int rank = 0; rank < program_.ranks; rank += team) {
    counts.tokens += all[rank].tokens;
    counts.targets += all[rank].targets;
  }
  MOE_REQUIRE(counts.targets <= std::numeric_limits<int32_t>::max(),
              "a batch has at most 2^31 targets");

  const Routine step = has_gradients_ ? Routine::kAddingStep : Routine::kStep;
  Pass pass{.routine = evaluate ? Routine::kEvaluate : step,
            .rows = batch->rows,
            .most_rows = std::ranges::max(all, {}, &BatchCounts::rows).rows,
            .awaits_backward = !evaluate};
  pass_.reset();
  if (stale_weights_) MOE_RETURN_IF_ERROR(ApplyUpdate(std::numeric_limits<float>::quiet_NaN()));
  if (program_.has_loss) {
    MOE_RETURN_IF_ERROR(
        machine_->Upload("target_count", BytesOfOne(static_cast<int32_t>(counts.targets))));
  }
  MOE_RETURN_IF_ERROR(machine_->Upload(batch->tensors));
  if (scaling_) MOE_RETURN_IF_ERROR(scaling_->BeginPass());
  MOE_RETURN_IF_ERROR(machine_->Run(pass.routine, Part::kForward, pass.rows, pass.most_rows));
  MOE_ASSIGN_OR_RETURN(const Losses losses, ReadLosses(counts, pass.load));
  pass_ = std::move(pass);
  return losses;
}

StatusOr<Losses> Trainer::ReadLosses(Losses counts, Loads& load) {
  const std::vector<Value>& values = program_.evaluation.values;
  std::array<float, 1> loss{};
  std::array<float, 2> routers{};
  if (program_.has_loss) MOE_RETURN_IF_ERROR(DownloadFloats(*machine_, "loss", loss));
  if (program_.routers.losses != kAbsent) {
    MOE_RETURN_IF_ERROR(DownloadFloats(*machine_, values[program_.routers.losses].name, routers));
  }
  for (const ValueId id : program_.routers.counts) {
    std::vector<float> choices(values[id].type.dims[0]);
    MOE_RETURN_IF_ERROR(DownloadFloats(*machine_, values[id].name, choices));
    load.emplace_back(choices.begin(), choices.end());
  }
  return Losses{loss[0], routers[0], routers[1], counts.targets, counts.tokens};
}

StatusOr<NamedResults> Trainer::Outputs() {
  MOE_REQUIRE(pass_.has_value(), "there are no outputs before a forward pass");
  Sizes sizes;
  sizes[Symbol::kTokens] = pass_->rows;
  const Graph& graph = program_.differentiated;
  std::vector<ValueId> ids = program_.interface.WithRole(Role::kOutput);
  for (const ValueId id : program_.interface.WithRole(Role::kInput)) {
    if (pass_->has_input_gradients) ids.push_back(graph.Find(GradientName(graph.values[id].name)));
  }
  NamedResults outputs;
  for (const ValueId id : ids) {
    if (id == kAbsent || graph.values[id].role != Role::kOutput) continue;
    const Value& value = graph.values[id];
    HostTensor host = HostTensor::Zeros(value.type.dtype, value.type.Resolve(sizes));
    MOE_RETURN_IF_ERROR(machine_->Download(value.name, host.bytes));
    outputs[value.name] = HostTensor::Of({host.bytes.data(), host.dtype, host.dims},
                                         IsFloat(host.dtype) ? DType::kF32 : host.dtype);
  }
  return outputs;
}

Status Trainer::Backward(const NamedViews& output_gradients, double scale) {
  StatusOr<NamedResults> seeds =
      pass_ && pass_->awaits_backward
          ? OutputGradients(program_, record_.optimiser, output_gradients, pass_->rows, scale)
          : InvalidArgument(
                "backward needs a forward pass of its own, with no evaluation, update or change of "
                "a parameter since");
  MOE_RETURN_IF_ERROR(Agree(ranks(), "starting a backward pass", seeds.status(),
                            {{"the scale of the loss", Cat(std::bit_cast<uint64_t>(scale))}}));
  // The ranks of a tensor team hold parts of a gradient, and at first one has all of it.
  if (machine_->target().planning.index_in_team() > 0) {
    for (auto& [name, seed] : *seeds) std::ranges::fill(seed.bytes, std::byte{0});
  }
  Pass& pass = pass_.value();
  // A failed allocation must not leave half a pass.
  load_.resize(pass.load.size());
  for (size_t router = 0; router < load_.size(); ++router)
    load_[router].resize(pass.load[router].size());
  pass.awaits_backward = false;
  MOE_RETURN_IF_ERROR(machine_->Upload(*seeds));
  MOE_RETURN_IF_ERROR(machine_->Run(pass.routine, Part::kBackward, pass.rows, pass.most_rows));
  if (scaling_) MOE_RETURN_IF_ERROR(scaling_->EndPass());
  pass.has_input_gradients = has_gradients_ = true;
  stale_gradients_ = false;
  for (size_t router = 0; router < load_.size(); ++router) {
    std::ranges::transform(load_[router], pass.load[router], load_[router].begin(), std::plus{});
  }
  return OkStatus();
}

StatusOr<UpdateReport> Trainer::Update() {
  MOE_RETURN_IF_ERROR(Agree(
      ranks(), "starting an update",
      has_gradients_ ? OkStatus() : InvalidArgument("an update needs a backward pass before it")));
  if (pass_) pass_->awaits_backward = false;
  MOE_RETURN_IF_ERROR(machine_->Run(Routine::kNorm));
  float squares = 0;
  MOE_RETURN_IF_ERROR(DownloadFloats(*machine_, kSquares, {&squares, 1}));
  UpdateReport report{.skipped = !std::isfinite(squares),
                      .gradient_norm = std::sqrt(squares),
                      .learning_rate = record_.optimiser.RateAt(record_.steps)};
  last_load_ = std::exchange(load_, {});
  if (!report.skipped) {
    MOE_RETURN_IF_ERROR(ApplyUpdate(squares));
    MOE_RETURN_IF_ERROR(RebalanceRouters());
    if (scaling_) MOE_RETURN_IF_ERROR(scaling_->Advance());
    ++record_.applied;
  } else if (scaling_) {
    scaling_->Forget();
  }
  ++record_.steps;
  has_gradients_ = false;
  stale_gradients_ = true;
  double sum = 0;
  for (const std::vector<int64_t>& load : last_load_) sum += Imbalance(load);
  if (!last_load_.empty()) report.imbalance = sum / static_cast<double>(last_load_.size());
  return report;
}

Status Trainer::ApplyUpdate(float squares) {
  const UpdateSettings settings = record_.optimiser.SettingsAt(record_.steps, record_.applied);
  MOE_RETURN_IF_ERROR(machine_->Upload(kSquares, BytesOfOne(squares)));
  MOE_RETURN_IF_ERROR(machine_->Upload(kSettings, BytesOfOne(settings)));
  stale_weights_ = false;
  return machine_->Run(Routine::kUpdate);
}

Status Trainer::RebalanceRouters() {
  if (biases_.empty()) return OkStatus();
  for (size_t router = 0; router < last_load_.size(); ++router) {
    const auto bias = biases_.find(bias_names_[router]);
    if (bias == biases_.end()) continue;
    Rebalance(last_load_[router], record_.optimiser.bias_rate, bias->second);
    MOE_RETURN_IF_ERROR(machine_->Upload(bias->first, std::as_bytes(std::span(bias->second))));
  }
  return OkStatus();
}

Status Trainer::ClearGradients() {
  MOE_RETURN_IF_ERROR(Agree(ranks(), "clearing the gradients", OkStatus()));
  has_gradients_ = false;
  stale_gradients_ = true;
  load_.clear();
  if (scaling_) scaling_->Forget();
  // A forward pass has already chosen whether its backward adds.
  const bool will_add = pass_ && pass_->awaits_backward && pass_->routine == Routine::kAddingStep;
  return will_add ? ZeroGradients() : OkStatus();
}

Status Trainer::ZeroGradients() {
  for (int group = 0; group < program_.layout.groups().size(); ++group) {
    MOE_RETURN_IF_ERROR(
        machine_->Zero(NameOf(Array::kGradient, group), program_.layout.ShareType(group).Bytes()));
  }
  stale_gradients_ = false;
  return OkStatus();
}

}  // namespace moe
