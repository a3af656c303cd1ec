#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/graph_inputs.h"
#include "engine/model.h"
#include "engine/train/program.h"
#include "scheduler/executor.h"

namespace moe {

// A training program on a device: its plans, all of its memory, and the stream that runs them. Each
// call waits for its work. After one has failed on the device or on a peer, all do.
class TrainingMachine {
 public:
  enum class Routine { kEvaluate, kStep, kAddingStep, kNorm, kUpdate };

  // `model` has the parameters that are not in the program's layout or among `steered`, which get
  // memory here. All of that memory starts as zeros.
  static StatusOr<std::unique_ptr<TrainingMachine>> Create(const TrainingProgram& program,
                                                           const OptimiserConfig& optimiser,
                                                           std::shared_ptr<const Model> model,
                                                           std::span<const std::string> steered);

  const Target& target() const { return model_->target(); }
  int64_t bytes() const { return bytes_ + model_->copied_bytes(); }
  const Plan& plan(Routine routine) const { return routines_[static_cast<int>(routine)].plan; }
  // Of all plans. All ranks must have the same.
  std::string CollectiveHashes() const;
  // Collective. Once the ranks have agreed on those, and before the first Run.
  Status ShareArena();

  // Collective. This rank has `rows` tokens, and none has more than `most_rows`.
  Status Run(Routine routine, Part part = Part::kWhole, int64_t rows = 1, int64_t most_rows = 1);

  // These copy to and from the named memory, from its byte `offset` on.
  Status Upload(std::string_view name, std::span<const std::byte> bytes, int64_t offset = 0);
  Status Download(std::string_view name, std::span<std::byte> bytes, int64_t offset = 0);
  // Leaves out the tensors that no plan reads.
  Status Upload(const NamedResults& tensors);
  Status Zero(std::string_view name, int64_t bytes);

 private:
  struct Bound {
    Graph graph;
    Plan plan;
    std::vector<void*> addresses;
  };

  Status AddRoutine(StatusOr<Graph> graph, const Sizes& bucket);
  Status Allocate(const TrainingProgram& program, std::span<const std::string> steered);
  int64_t LargestArena() const;
  std::byte* Address(std::string_view name) const {
    return memory_.get() + offsets_.find(name)->second;
  }
  // Waits for the work that was `queued`, and makes a failure stick.
  Status Finish(Status queued);

  std::shared_ptr<const Model> model_;
  std::vector<Bound> routines_;
  std::map<std::string, int64_t, std::less<>> offsets_;  // In memory_.
  int64_t bytes_ = 0;
  Buffer memory_;
  Buffer shared_arena_;  // With peer memory; otherwise the arena lies in memory_.
  Status failure_;
  Executor executor_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace moe
