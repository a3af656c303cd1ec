#pragma once

// The handles that more than one file of the C interface makes or reads.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/c_api.h"
#include "engine/context.h"
#include "engine/graph_inputs.h"
#include "engine/model.h"
#include "engine/serving_program.h"
#include "serialization/safetensors.h"

struct moe_checkpoint {
  explicit moe_checkpoint(moe::Checkpoint opened);

  std::shared_ptr<const moe::Checkpoint> checkpoint;
  std::string family;
  moe::LanguageInfo language;  // All 0 unless it is a language model.
  std::vector<int32_t> stop_tokens;
};

struct moe_group {
  std::shared_ptr<moe::Communicator> communicator;
};

struct moe_model {
  std::shared_ptr<const moe::Model> model;
};

struct moe_context {
  std::shared_ptr<const moe::Model> model;
  std::shared_ptr<moe::Observer> observer;  // Or null. It outlives the context's streams.
  std::unique_ptr<moe::Context> context;
  std::vector<moe::Extension> extensions;  // One a sequence, so that a step allocates nothing.
};

struct moe_buffer {
  explicit moe_buffer(std::string text) : bytes(std::move(text)) {}
  explicit moe_buffer(std::span<const int32_t> ids)
      : bytes(reinterpret_cast<const char*>(ids.data()), ids.size_bytes()) {}

  std::string bytes;
};

struct moe_tensors {
  // Copies a tensor that is not aligned to its elements.
  explicit moe_tensors(moe::Safetensors given);

  moe::Safetensors owner;
  std::vector<std::vector<std::byte>> copies;
  std::vector<moe_named_tensor> views;  // Into both.
};

namespace moe::api {

// Null on one rank, and for a null model.
inline Communicator* RanksOf(const moe_model* model) {
  return model != nullptr ? model->model->target().ranks.get() : nullptr;
}

moe_tensors* NewTensors(NamedResults results);

// moe_model_run, with an observer that may be null.
moe_error* Run(const moe_model* model, const moe_named_tensor* inputs, size_t input_count,
               uint32_t flags, Observer* observer, moe_tensors** results);

}  // namespace moe::api
