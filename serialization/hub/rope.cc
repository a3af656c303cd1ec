// A frequency is multiplied by positions in the hundreds of thousands, so its last bit shows. The
// arithmetic here rounds to f32 wherever that of transformers does.

#include "serialization/hub/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace moe::hub {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::string_view kOriginalLength = "original_max_position_embeddings";
constexpr std::string_view kPartialFactor = "partial_rotary_factor";

// The positions that it takes a pair of columns to turn by one radian.
float Period(double theta, int64_t pair, int64_t head_size) {
  return std::pow(static_cast<float>(theta),
                  static_cast<float>(2 * pair) / static_cast<float>(head_size));
}

double Required(const Config& settings, std::string_view key) {
  if (!settings.Has(key)) settings.Reject(key, "a number above 0");
  return settings.Positive(key, 1);
}

void ScaleLinearly(const Config& settings, Rope& rope) {
  const auto factor = static_cast<float>(Required(settings, "factor"));
  for (float& frequency : rope.frequencies) frequency /= factor;
}

// Slows the pairs that turn little within the original context, and blends those in between.
void ScaleLikeLlama3(const Config& settings, double original, Rope& rope) {
  const auto factor = static_cast<float>(Required(settings, "factor"));
  const double low = Required(settings, "low_freq_factor");
  const double high = Required(settings, "high_freq_factor");
  if (high < low) settings.Reject("high_freq_factor", "at least low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const float wavelength = (1 / frequency) * static_cast<float>(kTurn);
    if (wavelength > static_cast<float>(original / low)) {
      frequency /= factor;
    } else if (wavelength >= static_cast<float>(original / high)) {
      const float turns = (1 / wavelength) * static_cast<float>(original);
      const float kept = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

double Growth(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

double YarnScale(const Config& settings, double factor) {
  const double weight = settings.Float("mscale", 0);
  const double all_weight = settings.Float("mscale_all_dim", 0);
  const bool weighed = weight != 0 && all_weight != 0;
  return settings.Positive(
      "attention_factor",
      weighed ? Growth(factor, weight) / Growth(factor, all_weight) : Growth(factor, 1));
}

// As Llama 3, but the blend is a ramp over the index of the pair.
void ScaleLikeYarn(const Config& settings, double theta, double original, double factor,
                   Rope& rope) {
  const int64_t head_size = 2 * std::ssize(rope.frequencies);
  const auto pair_that_turns = [&](std::string_view key, double fallback) {
    const double turns = settings.Float(key, 0) == 0 ? fallback : settings.Positive(key, fallback);
    return static_cast<double>(head_size) * std::log(original / (turns * kTurn)) /
           (2 * std::log(theta));
  };
  double first = pair_that_turns("beta_fast", 32);
  double last = pair_that_turns("beta_slow", 1);
  if (settings.Bool("truncate", !settings.IsNull("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, static_cast<double>(head_size - 1));
  if (first == last) last += 0.001;

  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    const float ramp =
        (static_cast<float>(pair) - static_cast<float>(first)) / static_cast<float>(last - first);
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    const float slowed = 1 / (static_cast<float>(factor) * Period(theta, pair, head_size));
    rope.frequencies[pair] = slowed * (1 - kept) + rope.frequencies[pair] * kept;
  }
  rope.scale = YarnScale(settings, factor);
}

std::string_view SectionOf(const Config& config) {
  return config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters";
}

std::string_view TypeKeyOf(const Config& settings) {
  return settings.Has("rope_type") ? "rope_type" : "type";
}

void RefuseLayerTypes(const Config& settings) {
  for (const std::string_view layer_type : {"full_attention", "sliding_attention"}) {
    if (settings.Has(layer_type)) settings.Refuse(layer_type, "all layers must share one rotation");
  }
}

}  // namespace

std::vector<float> RopeFrequencies(double theta, int64_t head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    frequencies[pair] = 1 / Period(theta, pair, head_size);
  }
  return frequencies;
}

Rope ReadRope(const Config& config, double default_theta, int64_t head_size,
              int64_t context_length) {
  const std::string_view section = SectionOf(config);
  const Config settings = config.Section(section);
  RefuseLayerTypes(settings);
  const double theta =
      settings.Positive("rope_theta", config.Positive("rope_theta", default_theta));
  const auto original = static_cast<double>(
      config.Int(kOriginalLength, settings.Int(kOriginalLength, context_length)));

  Rope rope{.frequencies = RopeFrequencies(theta, head_size), .context_length = context_length};
  const std::string_view type_key = TypeKeyOf(settings);
  const std::string type = settings.String(type_key, "default");
  if (type == "linear") {
    ScaleLinearly(settings, rope);
  } else if (type == "llama3") {
    ScaleLikeLlama3(settings, original, rope);
  } else if (type == "yarn") {
    const double factor =
        settings.Positive("factor", static_cast<double>(context_length) / original);
    ScaleLikeYarn(settings, theta, original, factor, rope);
    // People turn YaRN on by adding this section, and leave max_position_embeddings as it was.
    const double stretched = std::min<double>(std::round(original * factor), kMaxExtent);
    rope.context_length = std::max(context_length, static_cast<int64_t>(stretched));
  } else if (type != "default") {
    settings.Refuse(type_key, "only default, linear, llama3 and yarn are supported");
  }

  const auto finite = [](float number) { return std::isfinite(number); };
  if (!std::ranges::all_of(rope.frequencies, finite) || !std::isfinite(rope.scale)) {
    config.Reject(section, "settings that give a finite rotation");
  }
  return rope;
}

int64_t ReadRotatedColumns(const Config& config, double default_factor, int64_t head_size) {
  const Config settings = config.Section(SectionOf(config));
  const Config& place = settings.Has(kPartialFactor) ? settings : config;
  const double factor =
      place.Positive(kPartialFactor, place.IsNull(kPartialFactor) ? 1 : default_factor);
  const auto columns = static_cast<int64_t>(std::min(factor, 1.0) * static_cast<double>(head_size));
  if (factor > 1 || columns < 2 || columns % 2 != 0) {
    place.Reject(kPartialFactor,
                 Cat("an even number of a head's ", head_size, " columns, as a share"));
  }
  return columns;
}

void RefusePartialRotation(const Config& config) {
  for (const Config& place : {config, config.Section(SectionOf(config))}) {
    if (place.Float(kPartialFactor, 1) != 1) {
      place.Refuse(kPartialFactor, "this family has no such setting");
    }
  }
}

double ReadSoftmaxGrowth(const Config& config) {
  const Config settings = config.Section(SectionOf(config));
  const double weight = settings.Float("mscale_all_dim", 0);
  if (weight == 0 || settings.String(TypeKeyOf(settings), "default") == "default") return 1;
  return std::pow(Growth(Required(settings, "factor"), weight), 2);
}

}  // namespace moe::hub
