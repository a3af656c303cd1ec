#include "serialization/hub/model_spec.h"

#include <cmath>

#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using hub::ModelSpec;
using testing::ElementsAre;

StatusOr<ModelSpec> Spec(std::string_view family, std::string_view settings = "") {
  return hub::ReadModelSpec(
      Cat(R"({"model_type": ")", family, '"', settings.empty() ? "" : ", ", settings, "}"));
}

int64_t ParameterCount(const ModelSpec& spec) {
  int64_t count = 0;
  const Graph graph = Must(BuildDecoder(spec.decoder));
  for (const Value& value : graph.values) {
    if (value.role == Role::kParameter && value.name != "rope_frequencies" &&
        !value.name.ends_with("choice_bias")) {
      count += value.type.dims.Count();
    }
  }
  return count;
}

std::vector<int64_t> Windows(std::string_view family, std::string_view settings) {
  std::vector<int64_t> windows;
  const ModelSpec spec = Must(Spec(family, Cat(R"("num_hidden_layers": 4, )", settings)));
  windows.reserve(spec.decoder.layers.size());
  for (const auto& layer : spec.decoder.layers) windows.push_back(layer.attention.window);
  return windows;
}

// The counts are those of transformers' models with a default config.
TEST(ModelSpec, EachFamilyHasItsOwnDefaults) {
  EXPECT_EQ(ParameterCount(Must(Spec("deepseek_v2", R"("num_experts_per_tok": 6)"))),
            38'612'307'968);
  EXPECT_EQ(ParameterCount(Must(Spec("deepseek_v3"))), 671'026'404'352);
  EXPECT_EQ(ParameterCount(Must(Spec("glm4_moe", R"("head_dim": 128)"))), 106'851'586'048);
  EXPECT_EQ(ParameterCount(Must(Spec("gpt_oss"))), 116'829'156'672);
  EXPECT_EQ(ParameterCount(Must(Spec("granitemoe"))), 37'039'116'288);
  EXPECT_EQ(ParameterCount(Must(Spec("llama"))), 6'738'415'616);
  EXPECT_EQ(ParameterCount(Must(Spec("mixtral"))), 46'702'792'704);
  EXPECT_EQ(ParameterCount(Must(Spec("olmoe"))), 13'361'612'800);
  EXPECT_EQ(ParameterCount(Must(Spec("qwen2_moe"))), 14'315'784'192);
  EXPECT_EQ(ParameterCount(Must(Spec("qwen3_moe"))), 15'350'731'776);
  EXPECT_FLOAT_EQ(Must(Spec("mixtral")).rope.frequencies[32], 1e-3);
  EXPECT_FLOAT_EQ(Must(Spec("llama")).rope.frequencies[32], 1e-2);
  EXPECT_EQ(Must(Spec("granitemoe")).decoder.layers[0].attention.scale, 1);
  EXPECT_FALSE(Must(Spec("qwen3_moe")).decoder.layers[0].moe.renormalise);
}

TEST(ModelSpec, GptOssSlidesInEveryOtherLayerAndScalesItsRotation) {
  EXPECT_THAT(Windows("gpt_oss", R"("sliding_window": 5)"), ElementsAre(5, 0, 5, 0));
  EXPECT_THAT(Windows("gpt_oss", R"("layer_types": ["full_attention", "sliding_attention",
                                                    "sliding_attention", "full_attention"])"),
              ElementsAre(0, 128, 128, 0));
  EXPECT_FLOAT_EQ(Must(Spec("gpt_oss")).rope.scale, 0.1 * std::log(32) + 1);
  EXPECT_ERROR(Spec("gpt_oss", R"("sliding_window": null)"), "sliding_window");
  EXPECT_ERROR(Spec("gpt_oss", R"("swiglu_limit": 8)"), "only 7");
  EXPECT_ERROR(Spec("gpt_oss", R"("rope_theta": 1)"), "a finite rotation");
}

TEST(ModelSpec, DeepSeekScalesItsSoftmaxWithYarn) {
  const ModelSpec spec = Must(Spec("deepseek_v3", R"("max_position_embeddings": 163840,
      "rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 1.0,
                       "original_max_position_embeddings": 4096},
      "scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1)"));
  EXPECT_EQ(spec.rope.scale, 1);
  EXPECT_EQ(spec.rope.frequencies.size(), 32);
  EXPECT_FLOAT_EQ(spec.decoder.layers[0].attention.scale, 0.13523378);
}

TEST(ModelSpec, GlmTurnsAShareOfEachHead) {
  const auto pairs = [](std::string_view settings) {
    return Must(Spec("glm4_moe", Cat(R"("head_dim": 128)", settings))).rope.frequencies.size();
  };
  EXPECT_EQ(pairs(""), 32);
  EXPECT_EQ(pairs(R"(, "partial_rotary_factor": null)"), 64);
  EXPECT_EQ(pairs(R"(, "partial_rotary_factor": 0.25)"), 16);
  EXPECT_EQ(
      pairs(R"(, "partial_rotary_factor": 1, "rope_parameters": {"partial_rotary_factor": 0.75})"),
      48);
  for (const char* factor : {"0.51", "0.001", "2"}) {
    EXPECT_ERROR(Spec("glm4_moe", Cat(R"("head_dim": 128, "partial_rotary_factor": )", factor)),
                 "partial_rotary_factor is");
  }
}

TEST(ModelSpec, NamesABadValueOfDeepSeek) {
  for (const auto& [settings, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("n_group": 7)", "a divisor of the 256 experts"},
           {R"("topk_group": 9)", "at most the 8 groups"},
           {R"("n_routed_experts": 16, "topk_group": 1)", "the 2 experts of the chosen groups"},
           {R"("n_routed_experts": 8, "topk_group": 8)", "at least two experts"},
           {R"("n_routed_experts": 64, "num_local_experts": 32)", "n_routed_experts is 64"},
           {R"("num_key_value_heads": 8)", "as num_attention_heads is"},
           {R"("qk_rope_head_dim": 63)", "an even number"},
           {R"("qk_nope_head_dim": 200)", "at most 256"},
           {R"("v_head_dim": 200)", "at most the 192 columns"},
           {R"("kv_lora_rank": 2048)", "from 1 to 1024"},
           {R"("scoring_func": "softmax")", "only sigmoid"},
           {R"("moe_layer_freq": 2)", "only 1"}}) {
    EXPECT_ERROR(Spec("deepseek_v3", settings), message);
  }
  EXPECT_ERROR(Spec("deepseek_v2"), "num_experts_per_tok is not set");
  EXPECT_ERROR(Spec("deepseek_v2", R"("norm_topk_prob": true)"), "would ignore it");
}

TEST(ModelSpec, TakesConfigsAsToolsAndEditorsWriteThem) {
  const ModelSpec spec = Must(hub::ReadModelSpec(
      "\xEF\xBB\xBF{\r\n"
      R"("model_type": "olmoe", "num_hidden_layers": 2.0, "num_local_experts": 1.6e1,)"
      R"("head_dim": null, "rope_scaling": null, "rope_theta": 100, "quantization_config": null,)"
      R"("clip_qkv": Infinity, "loss": [NaN, -Infinity], "note": "a \"NaN\" in text")"
      "\r\n}\r\n"));
  ASSERT_EQ(spec.decoder.layers.size(), 2);
  EXPECT_EQ(spec.decoder.layers[0].moe.experts, 16);
  EXPECT_EQ(spec.decoder.layers[0].attention.head_size, 128);
  EXPECT_EQ(spec.decoder.layers[0].attention.clip, 0);
  EXPECT_FLOAT_EQ(spec.rope.frequencies[32], 0.1);
  EXPECT_OK(Spec("olmoe", R"("clip_qkv": {"__float__": "Infinity"})"));
  const ModelSpec ungrouped = Must(Spec("mixtral", R"("num_key_value_heads": null)"));
  EXPECT_EQ(ungrouped.decoder.layers[0].attention.kv_heads, 32);
}

TEST(ModelSpec, PlacesDenseLayers) {
  const ModelSpec spec = Must(Spec(
      "qwen2_moe", R"("num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3])"));
  std::vector<int64_t> experts;
  experts.reserve(spec.decoder.layers.size());
  for (const auto& layer : spec.decoder.layers) experts.push_back(layer.moe.experts);
  EXPECT_THAT(experts, ElementsAre(0, 60, 0, 0, 0, 60));
}

TEST(ModelSpec, PlacesWindows) {
  const std::string on = R"("use_sliding_window": true, "sliding_window": 5)";
  EXPECT_THAT(Windows("mixtral", R"("sliding_window": 5)"), ElementsAre(5, 5, 5, 5));
  EXPECT_THAT(Windows("qwen3_moe", R"("sliding_window": 5)"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Windows("qwen3_moe", on), ElementsAre(5, 5, 5, 5));
  EXPECT_THAT(Windows("qwen3_moe", R"("use_sliding_window": true, "sliding_window": null)"),
              ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Windows("qwen2_moe", R"("sliding_window": 0)"), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Windows("qwen2_moe", on), ElementsAre(5, 0, 5, 0));
  EXPECT_THAT(Windows("qwen2_moe", on + R"(, "max_window_layers": 2)"), ElementsAre(5, 0, 0, 0));
  EXPECT_THAT(Windows("qwen2_moe", on + R"(, "layer_types": ["full_attention", "full_attention",
                                           "full_attention", "sliding_attention"])"),
              ElementsAre(0, 0, 0, 5));
}

TEST(ModelSpec, ReadsYarn) {
  const auto yarn = [](std::string_view more) {
    return Must(Spec("qwen3_moe", Cat(R"("rope_scaling": {"type": "yarn", "factor": 4,
                 "original_max_position_embeddings": 32768)",
                                      more, "}")))
        .rope;
  };
  EXPECT_EQ(yarn("").context_length, 131072);
  EXPECT_DOUBLE_EQ(yarn("").scale, 1 + 0.1 * std::log(4));
  EXPECT_EQ(yarn(R"(, "attention_factor": 1.25)").scale, 1.25);
  EXPECT_EQ(yarn(R"(, "mscale": 0.7, "mscale_all_dim": 0.7)").scale, 1);
  EXPECT_NE(yarn(R"(, "truncate": false)").frequencies, yarn("").frequencies);
}

TEST(ModelSpec, JoinsStopTokens) {
  const auto stops = [](std::string_view settings, std::string_view generation) {
    ModelSpec spec = Must(Spec("llama", settings));
    Must(hub::ReadGenerationConfig(generation, spec));
    return Must(hub::BuildWithoutWeights(spec)).metadata.Ints("stop_tokens");
  };
  EXPECT_THAT(stops("", "{}"), ElementsAre(2));
  EXPECT_THAT(stops("", R"({"eos_token_id": 7})"), ElementsAre(7));
  EXPECT_THAT(stops(R"("eos_token_id": null)", "{}"), ElementsAre());
  EXPECT_THAT(stops(R"("eos_token_id": 0)", R"({"eos_token_id": [9, 0, -1, 32000]})"),
              ElementsAre(0, 9));
}

TEST(ModelSpec, NamesWhatItDoesNotImplement) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("hidden_act": "gelu")", R"(hidden_act is "gelu")"},
      {R"("quantization_config": {"quant_method": "awq"})", "quant_method is \"awq\""},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", R"(rope_scaling.type is "dynamic")"},
      {R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "share one rotation"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
      {R"("mlp_bias": true)", "mlp_bias is true"},
      {R"("is_causal": false)", "is_causal is false"},
      {R"("sliding_window": 16)", "sliding_window is 16"},
      {R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])", "linear_attention"},
  };
  for (const auto& [settings, message] : cases) {
    const Status status = Spec("llama", settings).status();
    EXPECT_TRUE(absl::IsUnimplemented(status)) << settings;
    EXPECT_ERROR(status, message);
  }
  EXPECT_ERROR(Spec("gpt2"), R"(model_type is "gpt2", but the supported families are )");
  EXPECT_ERROR(hub::ReadModelSpec("{}"), "model_type is not set");
}

TEST(ModelSpec, NamesABadValue) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("num_hidden_layers": 1000000000)", "num_hidden_layers is 1000000000"},
      {R"("hidden_size": 1e30)", "hidden_size is 1e+30"},
      {R"("hidden_size": "64")", R"(hidden_size is "64")"},
      {R"("hidden_size": 8)", "hidden_size is 8"},
      {R"("vocab_size": 2.5)", "vocab_size is 2.5"},
      {R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {R"("num_key_value_heads": 5)", "a divisor of the 32 heads"},
      {R"("head_dim": 7)", "head_dim is 7"},
      {R"("num_experts": 4)", "at most the 4 experts"},
      {R"("num_experts": 2000)", "num_experts is 2000"},
      {R"("num_experts": 16, "num_local_experts": 32)", "num_local_experts is 32"},
      {R"("decoder_sparse_step": 0)", "decoder_sparse_step is 0"},
      {R"("mlp_only_layers": ["1"])", "mlp_only_layers"},
      {R"("rms_norm_eps": NaN)", R"(rms_norm_eps is "NaN")"},
      {R"("rms_norm_eps": -1)", "rms_norm_eps is -1"},
      {R"("rope_theta": 0)", "rope_theta is 0"},
      {R"("rope_scaling": "yarn")", "expected an object"},
      {R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is not set"},
      {R"("tie_word_embeddings": "no")", "expected true or false"},
      {R"("layer_types": ["full_attention"])", "one for each of 24 layers"},
  };
  for (const auto& [settings, message] : cases) EXPECT_ERROR(Spec("qwen3_moe", settings), message);
  EXPECT_ERROR(hub::ReadModelSpec("[]"), "expected an object");
  EXPECT_ERROR(hub::ReadModelSpec(""), "is an empty file");
}

}  // namespace
}  // namespace moe::test
