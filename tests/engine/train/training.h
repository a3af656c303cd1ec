#pragma once

#include "engine/train/trainer.h"
#include "tests/engine/on_ranks.h"

namespace moe::test {

inline Checkpoint Family(std::string_view name) {
  return Must(OpenCheckpoint(Fixture(Cat("models/", name))));
}

// What tests/fixtures/models/make_training.py recorded, and its settings.
struct Recorded {
  static constexpr int64_t kSteps = 20, kBatch = 4, kLength = 10;
  static constexpr OptimiserConfig kAdamw = {.learning_rate = 2e-3,
                                             .beta1 = 0.85,
                                             .beta2 = 0.98,
                                             .epsilon = 1e-6,
                                             .weight_decay = 0.1,
                                             .max_norm = 4,
                                             .warmup_steps = 3,
                                             .cosine_steps = kSteps + 2};

  template <typename T>
  std::vector<T> Get(const std::string& name) const {
    return ElementsOf<T>(std::ranges::find(file.tensors, name, &NamedTensor::name)->bytes);
  }

  Safetensors file = Must(ReadSafetensors(Fixture("gradients/training.safetensors")));
};

// A test of trainers on "cpu" and "cuda", in f32 unless `target_` is changed.
class Training : public OnEachDevice {
 protected:
  using Body = std::function<void(Trainer&)>;

  // Calls `body` with a trainer on a thread for each rank.
  void OnRanks(int ranks, const Checkpoint& model, const TrainerOptions& options,
               const Body& body) const {
    OnEachThreadRank(ranks, {}, [&](int /*rank*/, const TargetOptions& own) {
      Target target = Open(own.ranks);
      target.planning.keeping = keeping_;
      body(*Must(Trainer::Create(model, target, options)));
    });
  }

  Target Open(std::shared_ptr<Communicator> ranks = nullptr) const {
    TargetOptions options = target_;
    options.device = GetParam();
    options.ranks = std::move(ranks);
    return Must(Target::Open(options));
  }

  static int RankOf(const Trainer& trainer) { return trainer.machine().target().planning.rank; }

  // This team's share of `count` rows of a recorded step, from row `first` on.
  NamedViews Rows(const Trainer& trainer, int64_t step, int64_t first = 0,
                  int64_t count = Recorded::kBatch) const {
    const PlanOptions& planning = trainer.machine().target().planning;
    const int64_t begin = count * planning.team() / planning.teams();
    const int64_t end = count * (planning.team() + 1) / planning.teams();
    auto* ids = const_cast<int32_t*>(ids_.data()) +
                (step * Recorded::kBatch + first + begin) * Recorded::kLength;
    return {{"input_ids", {ids, DType::kI32, {end - begin, Recorded::kLength}}}};
  }

  // Takes recorded steps until there have been `steps`, and returns their losses.
  std::vector<double> TrainUntil(Trainer& trainer, int64_t steps) const {
    std::vector<double> losses;
    while (trainer.record().steps < steps) {
      losses.push_back(Must(trainer.Forward(Rows(trainer, trainer.record().steps))).cross_entropy);
      Must(trainer.Backward());
      Must(trainer.Update());
    }
    return losses;
  }

  static std::vector<float> Read(Trainer& trainer, const std::string& name, bool gradient = false) {
    std::vector<float> elements(trainer.checkpoint().tensors.at(name).elements());
    Must(trainer.Read(name, gradient, elements));
    return elements;
  }
  // Of all trained parameters, in the order of their names.
  static std::vector<float> ReadAll(Trainer& trainer, bool gradient = false) {
    std::vector<float> all;
    for (const auto& [name, tensor] : trainer.checkpoint().tensors) {
      if (trainer.program().layout.Find(name) == nullptr) continue;
      std::ranges::copy(Read(trainer, name, gradient), std::back_inserter(all));
    }
    return all;
  }

  TargetOptions target_ = {.dtype = DType::kF32, .threads = 1};
  Keeping keeping_ = Keeping::kCheaper;
  TrainerOptions options_ = {{.max_tokens = 64, .optimiser = Recorded::kAdamw}};
  const Recorded recorded_;
  const std::vector<int32_t> ids_ = recorded_.Get<int32_t>("input_ids");
};

}  // namespace moe::test
