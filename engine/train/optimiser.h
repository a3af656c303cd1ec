#pragma once

#include <cstdint>

#include "ops/base/attributes.h"
#include "ops/base/status.h"
#include "ops/defs/update.h"

namespace moe {

// What an update does. See moe_optimiser for the fields, and docs/training.md for the formulas.
struct OptimiserConfig {
  // Reads what WriteTo wrote.
  static StatusOr<OptimiserConfig> From(const Attributes& metadata);
  void WriteTo(Attributes& metadata) const;

  Status Check() const;
  // How many f32 moments it keeps for each weight.
  int moments() const { return !sgd ? 2 : static_cast<int>(momentum > 0); }
  // Of update number `step`, counted from 0.
  double RateAt(int64_t step) const;
  // For that update, when `applied` of those before it were not skipped.
  UpdateSettings SettingsAt(int64_t step, int64_t applied) const;

  bool sgd = false;
  bool decay_vectors = false;
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double momentum = 0;
  double weight_decay = 0;
  double max_norm = 0;
  int64_t warmup_steps = 0;
  int64_t cosine_steps = 0;
  double final_rate = 0;
  double balance_loss = 0;
  double z_loss = 0;
  double bias_rate = 0;
};

}  // namespace moe
