// How a trainer's parameters and settings come and go.

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "engine/agreement.h"
#include "engine/train/router_biases.h"
#include "engine/train/trainer.h"
#include "serialization/quantisation.h"

namespace moe {
namespace {

constexpr size_t kMaxNoteBytes = size_t{1} << 20;

// Exactly, so that ranks can compare it.
std::string SettingsText(const OptimiserConfig& optimiser) {
  Attributes settings;
  optimiser.WriteTo(settings);
  std::string text;
  for (const auto& [name, value] : settings) {
    const auto* number = std::get_if<double>(&value);
    text += number != nullptr ? Cat(std::bit_cast<uint64_t>(*number), " ") : ToText(value) + " ";
  }
  return text;
}

std::string RecipeText(const TrainingOptions& options) {
  const bool delayed = options.fp8 == Fp8Recipe::kDelayed;
  return Cat(NameOf(options.fp8), delayed ? Cat(" over ", options.amax_history) : "");
}

Status ReadWhole(const StoredTensor& stored, std::span<float> elements) {
  auto* next = reinterpret_cast<std::byte*>(elements.data());
  return stored.Read(DType::kF32, [&](std::span<const std::byte> chunk) {
    next = std::ranges::copy(chunk, next).out;
    return OkStatus();
  });
}

Status RequireSameKind(const OptimiserConfig& optimiser, const OptimiserConfig& before) {
  const auto name = [](const OptimiserConfig& config) {
    return !config.sgd ? "AdamW"
                       : Cat("SGD ", config.momentum > 0 ? "with" : "without", " momentum");
  };
  MOE_REQUIRE(optimiser.sgd == before.sgd && optimiser.moments() <= before.moments(),
              "training has begun with ", name(before), ", so it cannot go on with ",
              name(optimiser));
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Checkpoint& checkpoint,
                                                   const Target& target,
                                                   const TrainerOptions& options,
                                                   const Progress& progress) {
  auto trainer = std::make_unique<Trainer>();
  Communicator* ranks = target.ranks.get();
  const Status prepared = trainer->Prepare(checkpoint, target, options);
  const TrainingRecord& record = trainer->record_;
  MOE_RETURN_IF_ERROR(Agree(ranks, "making a trainer", prepared,
                            {{"the optimiser's settings", SettingsText(record.optimiser)},
                             {"the steps already taken", Cat(record.steps), /*shown=*/true},
                             {"max_tokens", Cat(trainer->max_tokens_), /*shown=*/true},
                             {"the FP8 recipe", RecipeText(options.training), /*shown=*/true}}));

  std::vector<std::string> steered;
  for (const auto& [name, bias] : trainer->biases_) steered.push_back(name);
  std::set<std::string> ours(steered.begin(), steered.end());
  for (const auto& entry : trainer->program_.layout.entries()) ours.insert(entry.name);
  Target training = target;
  training.trains = true;
  MOE_ASSIGN_OR_RETURN(auto model, Model::Load(trainer->checkpoint_, training, {}, ours));

  const auto load = [&]() -> Status {
    MOE_ASSIGN_OR_RETURN(
        trainer->machine_,
        TrainingMachine::Create(trainer->program_, record.optimiser, model, steered));
    MOE_RETURN_IF_ERROR(trainer->LoadAmaxHistory(options));
    return trainer->LoadParameters(options.resume, progress);
  };
  const Status loaded = load();
  MOE_RETURN_IF_ERROR(Agree(
      ranks, "loading a trainer", loaded,
      {{"what they train, or how", loaded.ok() ? trainer->machine_->CollectiveHashes() : ""}}));
  MOE_RETURN_IF_ERROR(trainer->machine_->ShareArena());
  return trainer;
}

Status Trainer::Prepare(const Checkpoint& checkpoint, const Target& target,
                        TrainerOptions options) {
  TrainingOptions& training = options.training;
  if (options.resume) {
    MOE_ASSIGN_OR_RETURN(record_, TrainingRecord::Of(checkpoint));
    if (options.saved_optimiser) training.optimiser = record_.optimiser;
    if (training.frozen.empty()) training.frozen = record_.frozen;
    MOE_RETURN_IF_ERROR(RequireSameKind(training.optimiser, record_.optimiser));
  }
  // A save would give damaged weights hashes that match.
  MOE_RETURN_IF_ERROR(VerifyShare(checkpoint, target.planning.rank, target.planning.ranks));
  record_.optimiser = training.optimiser;
  record_.frozen = training.frozen;
  max_tokens_ = training.max_tokens;

  const auto own = std::make_shared<Checkpoint>(Widened(checkpoint));
  checkpoint_ = own;
  if (training.optimiser.bias_rate > 0) {
    MOE_RETURN_IF_ERROR(AddRouterBiases(*own));
    bias_names_ = RouterBiasNames(own->graph);
    for (const std::string& name : bias_names_) {
      if (!name.empty()) biases_[name].resize(own->tensors.at(name).elements());
    }
  }
  MOE_ASSIGN_OR_RETURN(program_, TrainingProgram::Make(*own, target, training));
  return OkStatus();
}

Status Trainer::LoadParameters(bool resume, const Progress& progress) {
  for (auto& [name, bias] : biases_) {
    MOE_RETURN_IF_ERROR(ReadWhole(checkpoint_->tensors.at(name), bias));
    MOE_RETURN_IF_ERROR(machine_->Upload(name, std::as_bytes(std::span(bias))));
  }
  const Shares shares(program_.layout, *machine_);
  const int moments = resume ? record_.optimiser.moments() : 0;
  const auto bytes_of = [&](const Shares::Entry& entry) {
    return (1 + moments) * entry.dims.Count() * SizeOf(DType::kF32);
  };
  int64_t total = 0;
  for (const Shares::Entry& entry : program_.layout.entries()) total += bytes_of(entry);
  int64_t done = 0;
  for (const Shares::Entry& entry : program_.layout.entries()) {
    MOE_RETURN_IF_ERROR(shares.Scatter(entry, Array::kMaster, checkpoint_->tensors.at(entry.name)));
    for (int moment = 0; moment < moments; ++moment) {
      const auto found = checkpoint_->state.find(MomentName(moment, entry.name));
      MOE_REQUIRE(found != checkpoint_->state.end(), "the checkpoint has no optimiser state for ",
                  entry.name, ", which must stay frozen for training to resume");
      MOE_RETURN_IF_ERROR(shares.Scatter(entry, MomentArray(moment), found->second));
    }
    done += bytes_of(entry);
    if (progress && !progress(done, total)) return absl::CancelledError("loading was cancelled");
  }
  return OkStatus();
}

Status Trainer::LoadAmaxHistory(const TrainerOptions& options) {
  if (options.training.fp8 != Fp8Recipe::kDelayed) return OkStatus();
  const auto saved = checkpoint_->blobs.find(kAmaxHistoryBlob);
  const bool goes_on = options.resume && saved != checkpoint_->blobs.end();
  MOE_ASSIGN_OR_RETURN(
      scaling_,
      DelayedScaling::Create(AmaxSlots::Of(program_.evaluation), options.training.amax_history,
                             goes_on ? saved->second.bytes : "", *machine_));
  return OkStatus();
}

Status Trainer::SetOptimiser(const OptimiserConfig& optimiser) {
  const auto check = [&]() -> Status {
    MOE_RETURN_IF_ERROR(optimiser.Check());
    const OptimiserConfig& before = record_.optimiser;
    MOE_RETURN_IF_ERROR(RequireSameKind(optimiser, before));
    MOE_REQUIRE(optimiser.moments() == before.moments(), "momentum cannot become 0 within a run");
    MOE_REQUIRE(optimiser.decay_vectors == before.decay_vectors,
                "decay_vectors cannot change within a run");
    MOE_REQUIRE(
        optimiser.bias_rate == 0 || !biases_.empty() || program_.routers.counts.empty(),
        "the routers have no bias to move, since the trainer was made with a bias_rate of 0");
    return OkStatus();
  };
  MOE_RETURN_IF_ERROR(Agree(ranks(), "setting the optimiser", check(),
                            {{"the optimiser's settings", SettingsText(optimiser)}}));
  record_.optimiser = optimiser;
  return OkStatus();
}

Status Trainer::CheckAccess(std::string_view what, std::string_view name, bool gradient,
                            size_t count, bool writes) const {
  const auto check = [&]() -> Status {
    const auto stored = checkpoint_->tensors.find(name);
    if (stored == checkpoint_->tensors.end())
      return NotFound("the model has no parameter ", Quoted(name));
    const bool trained = program_.layout.Find(name) != nullptr;
    MOE_REQUIRE(trained || !gradient, name, " is not trained, so it has no gradient");
    MOE_REQUIRE(trained || !writes || biases_.contains(name), name,
                " is not trained, so it cannot change");
    MOE_REQUIRE(stored->second.elements() == count, name, " has ", stored->second.elements(),
                " elements, not ", count);
    return OkStatus();
  };
  return Agree(ranks(), what, check(), {{"the parameter", Cat(name, gradient)}});
}

Status Trainer::Read(std::string_view name, bool gradient, std::span<float> elements) {
  MOE_RETURN_IF_ERROR(
      CheckAccess("reading a parameter", name, gradient, elements.size(), /*writes=*/false));
  if (const Shares::Entry* entry = program_.layout.Find(name)) {
    if (gradient && stale_gradients_) MOE_RETURN_IF_ERROR(ZeroGradients());
    return Shares(program_.layout, *machine_)
        .Gather(*entry, gradient ? Array::kGradient : Array::kMaster, 0, std::ssize(elements),
                elements.data());
  }
  const auto bias = biases_.find(name);
  return ReadWhole(
      bias != biases_.end() ? Borrowed(bias->second) : checkpoint_->tensors.find(name)->second,
      elements);
}

Status Trainer::Write(std::string_view name, bool gradient, std::span<const float> elements) {
  MOE_RETURN_IF_ERROR(
      CheckAccess("writing a parameter", name, gradient, elements.size(), /*writes=*/true));
  if (pass_) pass_->awaits_backward = false;
  if (const auto bias = biases_.find(name); bias != biases_.end()) {
    std::ranges::copy(elements, bias->second.begin());
    return machine_->Upload(name, std::as_bytes(elements));
  }
  if (gradient && stale_gradients_) MOE_RETURN_IF_ERROR(ZeroGradients());
  (gradient ? has_gradients_ : stale_weights_) = true;
  return Shares(program_.layout, *machine_)
      .Scatter(*program_.layout.Find(name), gradient ? Array::kGradient : Array::kMaster,
               Borrowed(elements));
}

Status Trainer::Save(const std::filesystem::path& path, std::string note, bool weights_only) {
  MOE_RETURN_IF_ERROR(
      Agree(ranks(), "starting a save",
            note.size() <= kMaxNoteBytes
                ? OkStatus()
                : InvalidArgument("the note is longer than ", ByteCount(kMaxNoteBytes))));
  Checkpoint checkpoint = *checkpoint_;
  for (const auto& [name, bias] : biases_) checkpoint.tensors[name] = Borrowed(bias);
  checkpoint.blobs.erase(kAmaxHistoryBlob);
  std::string history;
  if (scaling_ && !weights_only) {
    MOE_ASSIGN_OR_RETURN(history, scaling_->Gather());
  }
  if (!history.empty()) checkpoint.blobs[kAmaxHistoryBlob] = {history};
  TrainingRecord record = record_;
  record.note = std::move(note);
  return SaveTraining(std::move(checkpoint), weights_only ? nullptr : &record, program_.layout,
                      *machine_, path);
}

}  // namespace moe
