#include "serialization/hub/tensor_names.h"

#include <charconv>

namespace moe::hub {
namespace {

// A parameter's name, split after its layer.
struct Place {
  std::string_view name;
  std::string hub_prefix;
  const DecoderLayerConfig* layer = nullptr;
};

Place PlaceOf(std::string_view name, const DecoderConfig& model) {
  constexpr std::string_view kLayers = "layers.";
  if (!name.starts_with(kLayers)) return {name};
  const size_t dot = name.find('.', kLayers.size());
  size_t index = 0;
  std::from_chars(name.data() + kLayers.size(), name.data() + dot, index);
  return {name.substr(dot + 1), Cat("model.layers.", index, "."), &model.layers[index]};
}

int64_t RowsOfPart(const Spelling& spelling, size_t part, int64_t rows, const Place& place) {
  if (spelling.rows == Spelling::Rows::kEqual) return rows / std::ssize(spelling.tensors);
  const AttentionConfig& attention = place.layer->attention;
  return (part == 0 ? attention.heads : attention.kv_heads) * attention.head_size;
}

Layout Expand(const Spelling& spelling, const Dims& dims, const Place& place) {
  const bool each_expert = spelling.tensors.front().find('*') != std::string_view::npos;
  const Dims whole = each_expert ? Dims(std::span(dims.begin() + 1, dims.end())) : dims;
  Layout layout;
  for (int64_t expert = 0; expert < (each_expert ? dims[0] : 1); ++expert) {
    for (size_t part = 0; part < spelling.tensors.size(); ++part) {
      HubTensor tensor{place.hub_prefix + std::string(spelling.tensors[part]), whole,
                       spelling.order};
      if (each_expert) tensor.name.replace(tensor.name.find('*'), 1, std::to_string(expert));
      tensor.dims[0] = RowsOfPart(spelling, part, whole[0], place);
      if (spelling.order.transposed) std::swap(tensor.dims[1], tensor.dims[2]);
      layout.push_back(std::move(tensor));
    }
  }
  return layout;
}

}  // namespace

std::span<const Spelling> CommonSpellings() {
  static const auto* const kSpellings = new std::vector<Spelling>{
      {"embedding", {kEmbeddingTensor}},
      {"final_norm", {"model.norm.weight"}},
      {"head", {kHeadTensor}},
      {"attention_norm", {"input_layernorm.weight"}},
      {"attention.qkv",
       {"self_attn.q_proj.weight", "self_attn.k_proj.weight", "self_attn.v_proj.weight"},
       Spelling::Rows::kQueryKeyValue},
      {"attention.qkv_bias",
       {"self_attn.q_proj.bias", "self_attn.k_proj.bias", "self_attn.v_proj.bias"},
       Spelling::Rows::kQueryKeyValue},
      {"attention.q_norm", {"self_attn.q_norm.weight"}},
      {"attention.k_norm", {"self_attn.k_norm.weight"}},
      {"attention.output", {"self_attn.o_proj.weight"}},
      {"attention.output_bias", {"self_attn.o_proj.bias"}},
      {"ffn_norm", {"post_attention_layernorm.weight"}},
      {"mlp.w_in", {"mlp.gate_proj.weight", "mlp.up_proj.weight"}},
      {"mlp.w_out", {"mlp.down_proj.weight"}},
      {"moe.router", {"mlp.gate.weight"}},
      {"moe.w_in", {"mlp.experts.*.gate_proj.weight", "mlp.experts.*.up_proj.weight"}},
      {"moe.w_in", {"mlp.experts.gate_up_proj"}},
      {"moe.w_out", {"mlp.experts.*.down_proj.weight"}},
      {"moe.w_out", {"mlp.experts.down_proj"}},
  };
  return *kSpellings;
}

std::vector<Layout> LayoutsOf(const Value& parameter, const DecoderConfig& model,
                              std::span<const Spelling> family_spellings) {
  const Place place = PlaceOf(parameter.name, model);
  std::vector<Layout> layouts;
  for (const std::span<const Spelling> spellings : {family_spellings, CommonSpellings()}) {
    for (const Spelling& spelling : spellings) {
      if (spelling.parameter != place.name) continue;
      layouts.push_back(Expand(spelling, parameter.type.dims, place));
      // A common spelling of the same name would mean another order.
      if (!spelling.order.plain()) return layouts;
    }
  }
  return layouts;
}

}  // namespace moe::hub
