#include "engine/train/optimiser.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

namespace moe {
namespace {

// Calls visit(name, field) for each field, up to the first error.
template <typename Config, typename Visit>
Status ForEachSetting(Config& config, Visit visit) {
  Status status;
  const auto each = [&](std::string_view name, auto& field) { status.Update(visit(name, field)); };
  each("sgd", config.sgd);
  each("decay_vectors", config.decay_vectors);
  each("learning_rate", config.learning_rate);
  each("beta1", config.beta1);
  each("beta2", config.beta2);
  each("epsilon", config.epsilon);
  each("momentum", config.momentum);
  each("weight_decay", config.weight_decay);
  each("max_norm", config.max_norm);
  each("warmup_steps", config.warmup_steps);
  each("cosine_steps", config.cosine_steps);
  each("final_rate", config.final_rate);
  each("balance_loss", config.balance_loss);
  each("z_loss", config.z_loss);
  each("bias_rate", config.bias_rate);
  return status;
}

}  // namespace

StatusOr<OptimiserConfig> OptimiserConfig::From(const Attributes& metadata) {
  OptimiserConfig config;
  MOE_RETURN_IF_ERROR(
      ForEachSetting(config, [&]<typename T>(std::string_view name, T& field) -> Status {
        const auto found = metadata.find(Cat("training.", name));
        if (found == metadata.end()) return OkStatus();
        const T* value = std::get_if<T>(&found->second);
        if (value == nullptr) return Corrupt("the checkpoint's ", name, " has the wrong type");
        field = *value;
        return OkStatus();
      }));
  return config;
}

void OptimiserConfig::WriteTo(Attributes& metadata) const {
  ForEachSetting(*this, [&](std::string_view name, auto field) {
    metadata[Cat("training.", name)] = field;
    return OkStatus();
  }).IgnoreError();
}

Status OptimiserConfig::Check() const {
  MOE_RETURN_IF_ERROR(ForEachSetting(*this, [](std::string_view name, auto field) -> Status {
    const auto value = static_cast<double>(field);
    MOE_REQUIRE(value >= 0 && value <= std::numeric_limits<float>::max(), name, " is ", field,
                ", expected a finite number that is not negative");
    return OkStatus();
  }));
  MOE_REQUIRE(beta1 < 1 && beta2 < 1, "the betas are ", beta1, " and ", beta2,
              ", expected less than 1");
  MOE_REQUIRE(sgd || static_cast<float>(epsilon) >= std::numeric_limits<float>::min(),
              "epsilon is ", epsilon, ", expected at least 1.2e-38");
  MOE_REQUIRE(sgd || momentum == 0, "momentum is a setting of SGD; AdamW has beta1");
  MOE_REQUIRE(cosine_steps == 0 || cosine_steps > warmup_steps, "the cosine ends at step ",
              cosine_steps, ", expected after the ", warmup_steps, " steps of the warm-up");
  return OkStatus();
}

double OptimiserConfig::RateAt(int64_t step) const {
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  if (step < warmup_steps) return learning_rate * share(step, warmup_steps);
  if (cosine_steps == 0) return learning_rate;
  const double progress = std::min(1.0, share(step - warmup_steps, cosine_steps - warmup_steps));
  return std::lerp(final_rate, learning_rate, (1 + std::cos(std::numbers::pi * progress)) / 2);
}

UpdateSettings OptimiserConfig::SettingsAt(int64_t step, int64_t applied) const {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const double t = static_cast<double>(applied) + 1;
  return {.rate = narrow(RateAt(step)),
          .weight_decay = narrow(weight_decay),
          .max_norm = narrow(max_norm),
          .momentum = narrow(momentum),
          .first_share = narrow(1 - beta1),
          .second_share = narrow(1 - beta2),
          .first_correction = narrow(1 - std::pow(beta1, t)),
          .second_correction = narrow(std::sqrt(1 - std::pow(beta2, t))),
          .epsilon = narrow(epsilon)};
}

}  // namespace moe
