#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/train/delayed_scaling.h"
#include "engine/train/machine.h"
#include "engine/train/saved_training.h"

namespace moe {

struct TrainerOptions {
  TrainingOptions training;
  bool resume = false;
  bool saved_optimiser = false;  // With `resume`, in place of the one in `training`.
};

// Of the tokens of all ranks.
struct Losses {
  double cross_entropy = 0;
  double balance = 0;
  double z = 0;
  int64_t targets = 0;
  int64_t tokens = 0;
};

struct UpdateReport {
  bool skipped = false;
  double gradient_norm = 0;
  double learning_rate = 0;
  double imbalance = 1;
};

// A model with its gradients and optimiser. engine/train.h states the contract of each call.
// trainer.cc has the steps, and parameters.cc how parameters and settings come and go.
class Trainer {
 public:
  static StatusOr<std::unique_ptr<Trainer>> Create(const Checkpoint& checkpoint,
                                                   const Target& target,
                                                   const TrainerOptions& options,
                                                   const Progress& progress = {});

  StatusOr<Losses> Forward(const NamedViews& inputs, bool evaluate = false);
  StatusOr<NamedResults> Outputs();
  Status Backward(const NamedViews& output_gradients = {}, double scale = 1);
  StatusOr<UpdateReport> Update();
  Status ClearGradients();

  Status SetOptimiser(const OptimiserConfig& optimiser);
  Status Read(std::string_view name, bool gradient, std::span<float> elements);
  Status Write(std::string_view name, bool gradient, std::span<const float> elements);
  Status Save(const std::filesystem::path& path, std::string note = {}, bool weights_only = false);

  const Checkpoint& checkpoint() const { return *checkpoint_; }
  const TrainingProgram& program() const { return program_; }
  const TrainingMachine& machine() const { return *machine_; }
  const TrainingRecord& record() const { return record_; }
  // Of each router, for the last update.
  const std::vector<std::vector<int64_t>>& load() const { return last_load_; }

 private:
  using Routine = TrainingMachine::Routine;
  using Loads = std::vector<std::vector<int64_t>>;

  // The last forward pass.
  struct Pass {
    Routine routine;
    int64_t rows;
    int64_t most_rows;
    Loads load;
    bool awaits_backward;
    bool has_input_gradients = false;
  };

  Communicator* ranks() const { return machine_->target().ranks.get(); }
  StatusOr<Losses> ReadLosses(Losses counts, Loads& load);
  // Runs the update plan. If `squares` is NaN, that only rounds the master weights anew.
  Status ApplyUpdate(float squares);
  Status ZeroGradients();
  Status RebalanceRouters();

  Status Prepare(const Checkpoint& checkpoint, const Target& target, TrainerOptions options);
  Status LoadParameters(bool resume, const Progress& progress);
  Status LoadAmaxHistory(const TrainerOptions& options);

  Status CheckAccess(std::string_view what, std::string_view name, bool gradient, size_t count,
                     bool writes) const;

  std::shared_ptr<const Checkpoint> checkpoint_;
  TrainingRecord record_;
  int64_t max_tokens_ = 0;
  TrainingProgram program_;
  std::unique_ptr<TrainingMachine> machine_;
  // Of the routers, when they move.
  std::map<std::string, std::vector<float>, std::less<>> biases_;
  std::vector<std::string> bias_names_;  // For each router in turn.
  std::optional<DelayedScaling> scaling_;

  std::optional<Pass> pass_;
  bool has_gradients_ = false;
  bool stale_gradients_ = false;  // Their memory still holds those of the last update.
  bool stale_weights_ = true;     // They lag behind the master weights.
  Loads load_;                    // Of the gradients gathered so far.
  Loads last_load_;
};

}  // namespace moe
