#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/cpp/handle.h"
#include "engine/cpp/layer.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"
#include "engine/graph.h"

namespace moe::inline v1 {

// As the first extent of an input: any number of rows, one for each token.
inline constexpr int64_t kTokens = MOE_TOKENS;

// An input, a parameter or a result, of one graph. Value{} is an optional operand left out.
enum class Value : moe_value {};

// How a parameter starts.
class Initialiser {
 public:
  static Initialiser Normal(double deviation, double mean = 0) {
    return Initialiser({sizeof(moe_initialiser), mean, deviation, nullptr, 0});
  }
  static Initialiser Constant(double value) { return Normal(0, value); }
  // All the elements, row-major. They must live until a graph has been given this.
  static Initialiser Values(std::span<const float> values) {
    static constexpr float kNone = 0;  // So that no values at all are refused, not taken for zeros.
    return Initialiser(
        {sizeof(moe_initialiser), 0, 0, values.empty() ? &kNone : values.data(), values.size()});
  }

  const moe_initialiser* get() const { return &settings_; }

 private:
  explicit Initialiser(const moe_initialiser& settings) : settings_(settings) {}

  moe_initialiser settings_;
};

// A setting of an op: {"scale", 0.5}, {"top_k", 2}, {"renormalise", false}, {"score", "sigmoid"}.
class Attribute {
 public:
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Attribute(std::string name, Number number)
      : name_(std::move(name)), number_(static_cast<double>(number)) {}
  Attribute(std::string name, std::string text) : name_(std::move(name)), text_(std::move(text)) {}

  // Valid as long as this.
  moe_attribute get() const { return {name_.c_str(), number_, text_ ? text_->c_str() : nullptr}; }

 private:
  std::string name_;
  double number_ = 0;
  std::optional<std::string> text_;
};

struct LinearOptions {
  bool bias = false;
};

struct AttentionOptions {
  int64_t heads = 0;
  int64_t kv_heads = 0;   // Default: `heads`.
  int64_t head_size = 0;  // Default: the columns of x over `heads`.
  int64_t window = 0;     // The tokens that a token sees, itself included. Default: all.
  double scale = 0;       // Of the scores. Default 1 / sqrt(head_size).
  double rope_theta = 10000;
  bool qkv_bias = false;
  bool qk_norm = false;  // Of each head.
};

struct MoeOptions {
  int64_t experts = 0;  // At most 1024.
  int64_t top_k = 0;    // At most 32.
  int64_t width = 0;    // Of one expert.
  Score score = Score::kSoftmax;
  bool renormalise = true;   // The chosen scores, to a sum of 1.
  double scale = 1;          // Of the mixing weights.
  int64_t shared_width = 0;  // Of an expert that every token takes; 0 for none.
  bool shared_gate = false;  // Weigh that expert by a sigmoid of the token.
};

struct FinishOptions {
  uint64_t seed = 0;
  double deviation = 0.02;  // Of the matrices that have no initialiser.

  // For a language model alone.
  int64_t context_length = 0;            // Default 2048.
  std::filesystem::path tokenizer = {};  // A tokenizer.json. Default: one of bytes, if they fit.
  std::vector<int32_t> stop_tokens = {};
};

// Builds a model. The first error sticks, and Finish returns it. engine/graph.h has the parameters
// of each layer. One thread at a time.
//
//   auto graph = moe::Graph::Create().value();
//   const moe::Value x = graph.Input("x", moe::kFloat32, {moe::kTokens, 64});
//   graph.Output("y", graph.Moe("moe", x, {.experts = 8, .top_k = 2, .width = 128}));
//   const moe::Checkpoint checkpoint = graph.Finish({.seed = 1}).value();
class Graph {
 public:
  static Result<Graph> Create() { return internal::Receive<Graph, moe_graph*>(moe_graph_create); }
  explicit Graph(moe_graph* handle) : handle_(handle) {}

  Value Input(const std::string& name, DLDataType dtype, const std::vector<int64_t>& shape) {
    return Value{moe_graph_input(get(), name.c_str(), dtype, shape.data(), shape.size())};
  }
  // By default a matrix is normal, the weight of a norm is 1, and any other vector is 0.
  Value Parameter(const std::string& name, const std::vector<int64_t>& shape,
                  const std::optional<Initialiser>& initialiser = {}) {
    const Value parameter{moe_graph_parameter(get(), name.c_str(), shape.data(), shape.size())};
    if (initialiser) Initialise(parameter, *initialiser);
    return parameter;
  }
  void Output(const std::string& name, Value value) {
    moe_graph_output(get(), name.c_str(), ToC(value));
  }

  // The value of that name, such as a layer's parameter.
  Value Find(const std::string& name) { return Value{moe_graph_find(get(), name.c_str())}; }
  int64_t Columns(Value value) { return moe_graph_columns(get(), ToC(value)); }
  void Initialise(Value parameter, const Initialiser& initialiser) {
    moe_graph_initialise(get(), ToC(parameter), initialiser.get());
  }

  Value Embedding(const std::string& name, Value ids, int64_t vocabulary, int64_t hidden) {
    return Value{moe_graph_embedding(get(), name.c_str(), ToC(ids), vocabulary, hidden)};
  }
  Value Linear(const std::string& name, Value x, int64_t columns, LinearOptions options = {}) {
    const uint32_t flags = options.bias ? MOE_BIAS : 0;
    return Value{moe_graph_linear(get(), name.c_str(), ToC(x), columns, flags)};
  }
  Value RmsNorm(const std::string& name, Value x, double epsilon = 1e-6) {
    return Value{moe_graph_rms_norm(get(), name.c_str(), ToC(x), epsilon)};
  }
  // a + scale * b
  Value Add(Value a, Value b, double scale = 1) { return Apply("add", {a, b}, {{"scale", scale}}); }
  // With SwiGLU.
  Value Mlp(const std::string& name, Value x, int64_t width) {
    return Value{moe_graph_mlp(get(), name.c_str(), ToC(x), width)};
  }

  // Causal self-attention with a rotary embedding.
  Value Attention(const std::string& name, Value x, Value positions,
                  const AttentionOptions& options) {
    const moe_graph_attention_options settings{
        sizeof settings,        options.heads, options.kv_heads,   options.head_size,
        options.window,         options.scale, options.rope_theta, options.qkv_bias ? 1 : 0,
        options.qk_norm ? 1 : 0};
    return Value{moe_graph_attention(get(), name.c_str(), ToC(x), ToC(positions), &settings)};
  }

  Value Moe(const std::string& name, Value x, const MoeOptions& options) {
    const moe_graph_moe_options settings{sizeof settings,
                                         options.experts,
                                         options.top_k,
                                         options.width,
                                         static_cast<int32_t>(options.score),
                                         options.renormalise ? 0 : 1,
                                         options.scale,
                                         options.shared_width,
                                         options.shared_gate ? 1 : 0};
    return Value{moe_graph_moe(get(), name.c_str(), ToC(x), &settings)};
  }

  // Adds an op that a .moe file can hold, and gives its first result.
  Value Apply(const std::string& op, const std::vector<Value>& operands,
              const std::vector<Attribute>& attributes = {}) {
    return Apply<1>(op, operands, attributes)[0];
  }
  // For an op with several:  auto [ids, weights] = graph.Apply<2>("route", {x}, {{"top_k", 2}});
  template <size_t kResults>
  std::array<Value, kResults> Apply(const std::string& op, const std::vector<Value>& operands,
                                    const std::vector<Attribute>& attributes = {}) {
    std::vector<moe_value> given(operands.size());
    std::ranges::transform(operands, given.begin(), ToC);
    std::vector<moe_attribute> settings(attributes.size());
    std::ranges::transform(attributes, settings.begin(), &Attribute::get);
    std::array<moe_value, kResults> results{};
    moe_graph_apply(get(), op.c_str(), given.data(), given.size(), settings.data(), settings.size(),
                    results.data(), results.size());
    return std::bit_cast<std::array<Value, kResults>>(results);
  }

  // The graph with new weights, to run, train or save.
  Result<Checkpoint> Finish(const FinishOptions& options = {}) const {
    const moe_graph_finish_options settings{
        sizeof settings,
        options.seed,
        options.deviation,
        options.context_length,
        options.tokenizer.empty() ? nullptr : options.tokenizer.c_str(),
        options.stop_tokens.data(),
        options.stop_tokens.size()};
    return internal::Receive<Checkpoint, moe_checkpoint*>(moe_graph_finish, get(), &settings);
  }

  moe_graph* get() { return handle_.get(); }
  const moe_graph* get() const { return handle_.get(); }

 private:
  static moe_value ToC(Value value) { return static_cast<moe_value>(value); }

  internal::Handle<moe_graph, moe_graph_free> handle_;
};

}  // namespace moe::inline v1
