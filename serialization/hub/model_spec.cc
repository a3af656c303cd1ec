#include "serialization/hub/model_spec.h"

#include <algorithm>

#include "ops/defs/paging.h"
#include "serialization/hub/block_fp8.h"

namespace moe::hub {
namespace {

constexpr int64_t kMaxLayers = 1024;

StatusOr<const Family*> FindFamily(const Config& config) {
  const std::string model_type = config.String("model_type", "");
  std::string known;
  for (const Family& family : AllFamilies()) {
    if (family.model_type == model_type) return &family;
    known += Cat(known.empty() ? "" : ", ", family.model_type);
  }
  config.Refuse("model_type", Cat("the supported families are ", known));
  return config.status();
}

void RefuseUnsupported(const Config& config) {
  for (const std::string_view key :
       {"attention_chunk_size", "per_layer_config", "transformers_weights"}) {
    if (config.Has(key)) config.Refuse(key, "that setting is not supported");
  }
  const std::string activation = config.String("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.Refuse("hidden_act", "only silu is supported");
  }
  if (!config.Bool("is_causal", true)) {
    config.Refuse("is_causal", "only causal attention is supported");
  }
}

AttentionConfig ReadHeads(const Config& config, const Defaults& defaults, int64_t hidden) {
  constexpr std::string_view kKvHeads = "num_key_value_heads";
  const int64_t heads = config.Int("num_attention_heads", defaults.num_attention_heads);
  const int64_t kv_heads = config.IsNull(kKvHeads)
                               ? heads
                               : config.Int(kKvHeads, defaults.num_key_value_heads.value_or(heads));
  if (heads % kv_heads != 0) config.Reject(kKvHeads, Cat("a divisor of the ", heads, " heads"));

  const int64_t head_size = config.Int(
      "head_dim",
      config.IsNull("head_dim") ? hidden / heads : defaults.head_dim.value_or(hidden / heads));
  if (head_size < 2 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    const std::string expected = Cat("an even head size from 2 to ", kMaxHeadSize);
    if (config.Has("head_dim")) config.Reject("head_dim", expected);
    config.Reject("hidden_size", Cat("num_attention_heads (", heads, ") times ", expected));
  }
  return {.heads = heads, .kv_heads = kv_heads, .head_size = head_size};
}

// `config`, unless it leaves the rotation to a family whose default one is scaled.
StatusOr<Config> RotationOf(const Config& config, const Defaults& defaults) {
  if (defaults.rope_parameters.empty() || config.Has("rope_parameters") ||
      config.Has("rope_scaling")) {
    return config;
  }
  return Config::Parse(Cat(R"({"rope_parameters": )", defaults.rope_parameters, "}"));
}

// Most families do not read layer_types, so it may only repeat what their other settings say.
void CheckLayerTypes(const Config& config, const DecoderConfig& model) {
  if (!config.Has("layer_types")) return;
  const std::vector<std::string> types = config.Strings("layer_types");
  if (types.size() != model.layers.size()) {
    return config.Reject("layer_types", Cat("one for each of ", model.layers.size(), " layers"));
  }
  for (size_t index = 0; index < types.size(); ++index) {
    const std::string_view type =
        model.layers[index].attention.window > 0 ? "sliding_attention" : "full_attention";
    if (types[index] != type) {
      config.Refuse("layer_types", Cat("the other settings give layer ", index, " ", type));
    }
  }
}

void ReadStopTokens(const Config& config, ModelSpec& spec) {
  spec.stop_tokens = config.Ints("eos_token_id");
  const std::optional<int64_t> assumed = spec.family->defaults.eos_token_id;
  if (assumed && !config.Has("eos_token_id") && !config.IsNull("eos_token_id")) {
    spec.stop_tokens = {*assumed};
    spec.stop_tokens_assumed = true;
  }
}

// As in Python, a negative id counts from the end. One outside the vocabulary names no row.
void ReadPaddingToken(const Config& config, ModelSpec& spec) {
  std::optional<int64_t> id = spec.family->defaults.pad_token_id;
  if (config.IsNull("pad_token_id")) return;
  if (const std::vector<int64_t> given = config.Ints("pad_token_id"); !given.empty())
    id = given.front();
  const int64_t vocabulary = spec.decoder.vocabulary;
  if (id && *id >= -vocabulary && *id < vocabulary)
    spec.padding_token = (*id + vocabulary) % vocabulary;
}

}  // namespace

StatusOr<ModelSpec> ReadModelSpec(std::string_view config_json) {
  MOE_ASSIGN_OR_RETURN(const Config config, Config::Parse(config_json));
  ModelSpec spec;
  MOE_ASSIGN_OR_RETURN(spec.family, FindFamily(config));
  const Defaults& defaults = spec.family->defaults;
  spec.quantisation = ReadQuantisation(config);
  RefuseUnsupported(config);

  DecoderConfig& model = spec.decoder;
  model.vocabulary = config.Int("vocab_size", defaults.vocab_size);
  model.hidden = config.Int("hidden_size", defaults.hidden_size);
  model.tied_head = config.Bool("tie_word_embeddings", false);
  model.epsilon = config.Float("rms_norm_eps", defaults.rms_norm_eps);
  if (model.epsilon < 0) config.Reject("rms_norm_eps", "at least 0");
  AttentionConfig attention = spec.family->read_heads != nullptr
                                  ? spec.family->read_heads(config, defaults)
                                  : ReadHeads(config, defaults, model.hidden);
  if (defaults.partial_rotary_factor) {
    attention.rotated =
        ReadRotatedColumns(config, *defaults.partial_rotary_factor, attention.head_size);
  } else {
    RefusePartialRotation(config);
  }
  MOE_RETURN_IF_ERROR(config.status());

  MOE_ASSIGN_OR_RETURN(const Config rotation, RotationOf(config, defaults));
  spec.rope = ReadRope(rotation, config.Positive("rope_theta", defaults.rope_theta),
                       attention.RotatedColumns(),
                       config.Int("max_position_embeddings", defaults.max_position_embeddings));
  MOE_RETURN_IF_ERROR(rotation.status());
  attention.rope_scale = spec.rope.scale;
  model.layers.assign(config.Int("num_hidden_layers", defaults.num_hidden_layers, 1, kMaxLayers),
                      {.attention = attention});
  spec.family->configure(config, model);
  CheckLayerTypes(config, model);
  ReadStopTokens(config, spec);
  ReadPaddingToken(config, spec);
  if (const auto fallback = defaults.num_nextn_predict_layers) {
    spec.draft_layers =
        config.Int("num_nextn_predict_layers",
                   config.Int("num_mtp_layers", *fallback, 0, kMaxLayers), 0, kMaxLayers);
  }
  MOE_RETURN_IF_ERROR(config.status());
  return spec;
}

Status ReadGenerationConfig(std::string_view generation_config_json, ModelSpec& spec) {
  MOE_ASSIGN_OR_RETURN(const Config config, Config::Parse(generation_config_json));
  const std::vector<int64_t> tokens = config.Ints("eos_token_id");
  if (spec.stop_tokens_assumed && !tokens.empty()) {
    spec.stop_tokens.clear();
    spec.stop_tokens_assumed = false;
  }
  spec.stop_tokens.insert(spec.stop_tokens.end(), tokens.begin(), tokens.end());
  return config.status();
}

StatusOr<Checkpoint> BuildWithoutWeights(const ModelSpec& spec) {
  Checkpoint checkpoint;
  MOE_ASSIGN_OR_RETURN(checkpoint.graph, BuildDecoder(spec.decoder));

  const auto frequencies = std::make_shared<const std::vector<float>>(spec.rope.frequencies);
  checkpoint.tensors["rope_frequencies"].pieces = {
      {DType::kF32, std::as_bytes(std::span(*frequencies))}};
  checkpoint.storage.push_back(frequencies);

  // An id outside the vocabulary is never sampled, so it stops nothing.
  std::vector<int64_t> stops;
  for (const int64_t id : spec.stop_tokens) {
    const bool exists = id >= 0 && id < spec.decoder.vocabulary;
    if (exists && std::ranges::find(stops, id) == stops.end()) stops.push_back(id);
  }
  checkpoint.metadata = {{"family", std::string(spec.family->model_type)},
                         {"context_length", spec.rope.context_length},
                         {"stop_tokens", std::move(stops)}};
  if (spec.padding_token >= 0) checkpoint.metadata["padding_token"] = spec.padding_token;
  return checkpoint;
}

}  // namespace moe::hub
