#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace moe::cli {

inline std::map<std::string, Fp8Recipe> Fp8Recipes() {
  return {{"none", Fp8Recipe::kNone},
          {"current", Fp8Recipe::kCurrent},
          {"delayed", Fp8Recipe::kDelayed},
          {"block", Fp8Recipe::kBlock}};
}

// The options of `train` that a checkpoint remembers.
struct TrainSettings {
  // Calls `visit` with the name of each option, less its dashes, and its value.
  template <typename Settings, typename Visit>
  static void ForEach(Settings& settings, const Visit& visit) {
    visit("batch", settings.batch);
    visit("micro-batch", settings.micro_batch);
    visit("length", settings.length);
    visit("seed", settings.seed);
    visit("shuffle", settings.shuffle);
    visit("save-every", settings.save_every);
    visit("dtype", settings.dtype);
    visit("fp8", settings.fp8);
    visit("amax-history", settings.amax_history);
    visit("recompute", settings.recompute);
    visit("freeze", settings.frozen);
    visit("optimiser", settings.algorithm);
    visit("schedule", settings.schedule);
    visit("lr", settings.optimiser.learning_rate);
    visit("final-lr", settings.optimiser.final_rate);
    visit("warmup", settings.optimiser.warmup_steps);
    visit("beta1", settings.optimiser.beta1);
    visit("beta2", settings.optimiser.beta2);
    visit("epsilon", settings.optimiser.epsilon);
    visit("momentum", settings.optimiser.momentum);
    visit("weight-decay", settings.optimiser.weight_decay);
    visit("decay-vectors", settings.optimiser.decay_vectors);
    visit("clip", settings.optimiser.max_norm);
    visit("balance-loss", settings.optimiser.balance_loss);
    visit("z-loss", settings.optimiser.z_loss);
    visit("bias-rate", settings.optimiser.bias_rate);
  }

  // For a run of `steps` in all.
  Optimiser OptimiserFor(int64_t steps) const {
    Optimiser whole = optimiser;
    whole.algorithm = algorithm == "sgd" ? Algorithm::kSgd : Algorithm::kAdamW;
    whole.cosine_steps = schedule == "cosine" ? steps : 0;
    return whole;
  }
  // The complaint about an option of the other optimiser, if one was given.
  std::string Misfit() const {
    if (algorithm != "sgd") {
      return given.contains("momentum") ? "--momentum needs --optimiser sgd; AdamW has --beta1"
                                        : "";
    }
    for (const std::string name : {"beta1", "beta2", "epsilon"}) {
      if (given.contains(name)) return "--" + name + " needs --optimiser adamw; SGD has --momentum";
    }
    return "";
  }
  // Of all ranks, in one forward pass.
  int64_t pass_rows() const { return micro_batch > 0 && micro_batch < batch ? micro_batch : batch; }

  int64_t batch = 8;
  int64_t micro_batch = 0;  // 0 is the whole batch.
  int64_t length = 0;       // 0 leaves it to the data.
  uint64_t seed = 0;
  bool shuffle = true;
  int64_t save_every = 0;
  std::string dtype = "bf16";
  std::string fp8 = "none";  // One of Fp8Recipes().
  int32_t amax_history = 0;  // 0 leaves it to the library.
  bool recompute = false;
  std::vector<std::string> frozen;
  std::string algorithm = "adamw";
  std::string schedule = "constant";
  Optimiser optimiser = {.max_norm = 1};  // Without its algorithm and cosine_steps.

  std::set<std::string> given;  // The names of those on the command line.
};

}  // namespace moe::cli
