#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "engine/graph_inputs.h"
#include "engine/model.h"
#include "engine/serving_program.h"
#include "scheduler/executor.h"

namespace moe {

struct RunOptions {
  // Adds the result `routing`. An input of that name is replayed, whatever this says.
  bool record_routing = false;
  Observer* observer = nullptr;
};

// Runs a model once on named host tensors of any alignment, and waits. Floats come back as f32.
//
// A language model takes input_ids [batch, length] and gives logits [batch, length, vocabulary],
// with routing as [batch, length, moe_layers, top_k]; a 1-d input_ids drops the batch axis. Any
// other graph takes and gives what it declares, with one `routing.N` for each route node.
//
// On several ranks it is collective: all give the same inputs, each computes a share of the
// sequences or rows, and all get the whole results.
StatusOr<NamedResults> RunModel(const std::shared_ptr<const Model>& model, const NamedViews& inputs,
                                const RunOptions& options = {});

// RunModel for a model that is known to be a language model.
StatusOr<NamedResults> RunLanguageModel(const std::shared_ptr<const Model>& model,
                                        const LanguageInfo& info, const NamedViews& inputs,
                                        const RunOptions& options);

}  // namespace moe
