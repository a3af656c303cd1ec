#pragma once

#include <cstdint>

#include "engine/graph_inputs.h"
#include "engine/train/program.h"

namespace moe {

// One rank's inputs to a forward pass, checked and completed. See moe_trainer_forward.
struct Batch {
  // No inputs make a batch of no tokens.
  static StatusOr<Batch> Make(const TrainingProgram& program, NamedViews inputs);

  // By the names of the program's inputs, and in their types.
  NamedResults tensors;
  int64_t rows = 0;
  int64_t tokens = 0;   // That are not padding.
  int64_t targets = 0;  // That are not ignored.
};

// The gradients of the program's outputs times `scale`, by the names of those inputs. `given` has
// the caller's, by the outputs' names, for a batch of `rows`.
StatusOr<NamedResults> OutputGradients(const TrainingProgram& program,
                                       const OptimiserConfig& optimiser, const NamedViews& given,
                                       int64_t rows, double scale);

}  // namespace moe
