#include "engine/graph.h"

#include <atomic>
#include <cmath>
#include <limits>

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/graph_draft.h"
#include "engine/einsum.h"
#include "engine/gemm.h"
#include "graph/einsum/lowering.h"
#include "graph/layers/attention.h"
#include "graph/layers/feed_forward.h"
#include "graph/validate.h"
#include "ops/defs/matmul/grouped_matmul.h"
#include "ops/defs/paging.h"
#include "serialization/hub/rope.h"

namespace moe::api {
namespace {

constexpr double kUsualRopeTheta = 10000;
constexpr double kQkNormEpsilon = 1e-6;

moe_value HandleOf(const moe_graph& graph, ValueId id) {
  return id == kAbsent ? 0 : (uint64_t{graph.serial} << 32) | static_cast<uint32_t>(id);
}

StatusOr<ValueId> IdOf(const moe_graph& graph, std::string_view what, moe_value value) {
  const uint64_t id = value - HandleOf(graph, 0);
  MOE_REQUIRE(id < graph.builder.graph().values.size(), what, " is not a value of this graph");
  return static_cast<ValueId>(id);
}

// Layers size their parameters by it, so anything else would be blamed on one of those.
StatusOr<ValueId> MatrixOf(const moe_graph& graph, moe_value x) {
  MOE_ASSIGN_OR_RETURN(const ValueId id, IdOf(graph, "x", x));
  const TensorType& type = graph.builder.graph().values[id].type;
  MOE_REQUIRE(IsFloat(type.dtype) && type.dims.rank() == 2, "x is ", type,
              ", expected a matrix of floats");
  return id;
}

Status CheckExtent(std::string_view what, int64_t extent, int64_t least = 1) {
  MOE_REQUIRE(extent >= least && extent <= kMaxExtent, what, " is ", extent, ", expected ", least,
              " to ", kMaxExtent);
  return OkStatus();
}

bool FitsAFloat(double number) { return std::abs(number) <= std::numeric_limits<float>::max(); }

StatusOr<Dims> ShapeOf(const int64_t* shape, size_t rank) {
  MOE_REQUIRE(rank >= 1 && rank <= kMaxRank, "has rank ", rank, ", expected 1 to ", kMaxRank);
  MOE_REQUIRE_POINTER(shape);
  return Dims(std::span(shape, rank));
}

Status ClaimName(moe_graph& graph, ValueId id) {
  const std::string& name = graph.builder.graph().values[id].name;
  MOE_REQUIRE(name.empty() || graph.names.emplace(name, id).second, "the name ", Quoted(name),
              " is taken");
  return OkStatus();
}

template <typename Body>
StatusOr<ValueId> TryToExtend(moe_graph& graph, const char* name, const Body& body) {
  MOE_REQUIRE(name != nullptr && *name != '\0', "the name is NULL or empty");
  MOE_REQUIRE(std::string_view(name).find_first_not_of(
                  "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/:") ==
                  std::string_view::npos,
              "a name has letters, digits and _.-/: alone");
  const Graph& built = graph.builder.graph();
  auto next = static_cast<ValueId>(built.values.size());
  MOE_ASSIGN_OR_RETURN(const ValueId result, body(graph.builder));
  MOE_RETURN_IF_ERROR(graph.builder.status());
  for (; next < std::ssize(built.values); ++next) MOE_RETURN_IF_ERROR(ClaimName(graph, next));
  return result;
}

// Runs `body`, which returns a Status, unless an earlier call has failed. Its error sticks.
template <typename Body>
void Stick(moe_graph* graph, const Body& body) noexcept {
  if (graph == nullptr || graph->out_of_memory || !graph->status.ok()) return;
  try {
    graph->status = body();
  } catch (...) {
    graph->out_of_memory = true;
  }
}

// Stick, for a body that takes the builder and returns a StatusOr of a value. An error begins with
// `kind` and `name`.
template <typename Body>
moe_value Extend(moe_graph* graph, std::string_view kind, const char* name,
                 const Body& body) noexcept {
  moe_value result = 0;
  Stick(graph, [&] {
    const StatusOr<ValueId> id = TryToExtend(*graph, name, body);
    if (id.ok()) result = HandleOf(*graph, *id);
    return Within(name != nullptr ? Cat(kind, " ", Quoted(name)) : Cat(kind), id.status());
  });
  return result;
}

StatusOr<moe_graph::Start> ToStart(const moe_initialiser* given, const TensorType& type) {
  MOE_READ_STRUCT("moe_initialiser", given);
  MOE_REQUIRE_ARRAY(given->values, given->value_count);
  MOE_REQUIRE(FitsAFloat(given->mean), "mean is ", given->mean, ", expected a finite number");
  MOE_REQUIRE(FitsAFloat(given->deviation) && given->deviation >= 0, "deviation is ",
              given->deviation, ", expected a finite number of at least 0");
  if (given->values == nullptr) return moe_graph::Start{given->mean, given->deviation};
  MOE_REQUIRE(given->mean == 0 && given->deviation == 0, "is given both values and a distribution");
  MOE_REQUIRE(given->value_count == type.dims.Count(), "is ", type, ", but is given ",
              given->value_count, " values");
  return moe_graph::Start{.values = std::make_shared<const std::vector<float>>(
                              given->values, given->values + given->value_count)};
}

StatusOr<AttentionConfig> ToAttentionConfig(const moe_graph_attention_options& given,
                                            int64_t hidden) {
  MOE_RETURN_IF_ERROR(CheckExtent("heads", given.heads));
  const int64_t kv_heads = given.kv_heads != 0 ? given.kv_heads : given.heads;
  MOE_REQUIRE(kv_heads > 0 && given.heads % kv_heads == 0, "kv_heads is ", kv_heads,
              ", expected a divisor of the ", given.heads, " heads");
  MOE_REQUIRE(given.head_size != 0 || hidden % given.heads == 0, given.heads,
              " heads do not divide the ", hidden, " columns of x; give a head_size");
  const int64_t head_size = given.head_size != 0 ? given.head_size : hidden / given.heads;
  MOE_REQUIRE(head_size >= 2 && head_size <= kMaxHeadSize && head_size % 2 == 0, "head_size is ",
              head_size, ", expected an even number from 2 to ", kMaxHeadSize);
  MOE_REQUIRE(given.rope_theta == 0 || (FitsAFloat(given.rope_theta) && given.rope_theta >= 1),
              "rope_theta is ", given.rope_theta, ", expected a finite number of at least 1");
  return AttentionConfig{.heads = given.heads,
                         .kv_heads = kv_heads,
                         .head_size = head_size,
                         .scale = given.scale,
                         .qkv_bias = given.qkv_bias != 0,
                         .qk_norm = given.qk_norm != 0 ? QkNorm::kEachHead : QkNorm::kNone,
                         .window = given.window};
}

StatusOr<MoeConfig> ToExpertsConfig(const moe_graph_moe_options* given) {
  MOE_READ_STRUCT("moe_graph_moe_options", given);
  MOE_RETURN_IF_ERROR(CheckExtent("experts", given->experts));
  MOE_RETURN_IF_ERROR(CheckExtent("width", given->width));
  MOE_RETURN_IF_ERROR(CheckExtent("shared_width", given->shared_width, 0));
  MOE_REQUIRE(given->shared_gate == 0 || given->shared_width > 0,
              "shared_gate is set, but shared_width is 0");
  const moe_layer_options routed{.struct_size = sizeof routed,
                                 .width = given->width,
                                 .experts = given->experts,
                                 .top_k = given->top_k,
                                 .score = given->score,
                                 .raw_scores = given->raw_scores,
                                 .scale = given->scale};
  MOE_ASSIGN_OR_RETURN(MoeConfig config, ToMoeConfig(&routed));
  config.shared_width = given->shared_width;
  config.shared_gate = given->shared_gate != 0;
  return config;
}

// A number takes the type that the op declares. What cannot is left for the op to refuse.
Attribute ToAttribute(const OpDef& op, const moe_attribute& given) {
  if (given.text != nullptr) return std::string(given.text);
  const double number = given.number;
  const auto declared = std::ranges::find(op.attributes, given.name, &AttributeDef::name);
  if (declared == op.attributes.end()) return number;
  if (std::holds_alternative<bool>(declared->fallback) && (number == 0 || number == 1)) {
    return number == 1;
  }
  const bool whole = std::abs(number) <= 0x1p53 && number == std::floor(number);
  if (std::holds_alternative<int64_t>(declared->fallback) && whole) {
    return static_cast<int64_t>(number);
  }
  return number;
}

StatusOr<ValueIds> ApplyStoredOp(moe_graph& graph, const char* name,
                                 std::span<const moe_value> operands,
                                 std::span<const moe_attribute> given) {
  const OpDef* op = FindOp(name);
  if (op == nullptr || op->derived) {
    std::string known;
    for (const OpDef& other : AllOps()) {
      if (!other.derived) known += Cat(known.empty() ? "" : ", ", other.name);
    }
    return Unsupported("unknown op ", Quoted(name), "; a graph may hold ", known);
  }
  ValueIds inputs(operands.size(), kAbsent);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == 0) continue;
    MOE_ASSIGN_OR_RETURN(inputs[i], IdOf(graph, Cat(name, ": operand ", i), operands[i]));
  }
  Attributes attributes;
  for (const moe_attribute& attribute : given) {
    MOE_REQUIRE(attribute.name != nullptr, name, ": an attribute's name is NULL");
    MOE_REQUIRE(attributes.emplace(attribute.name, ToAttribute(*op, attribute)), name,
                ": attribute ", Quoted(attribute.name), " is given twice");
  }
  ValueIds results = graph.builder.ApplyAll(name, inputs, std::move(attributes));
  MOE_RETURN_IF_ERROR(graph.builder.status());
  return results;
}

StatusOr<Attributes> ToMatmulAttributes(const moe_graph_gemm_options& given) {
  MOE_RETURN_IF_ERROR(CheckFlags(given.flags, MOE_TRANSPOSE_A | MOE_TRANSPOSE_B));
  const auto size = [](int64_t constant, moe_value sizes) {
    return constant == 0 && sizes != 0 ? matmul::kRagged : constant;
  };
  Attributes attributes = {{"groups", given.groups},
                           {"m", size(given.m, given.m_sizes)},
                           {"n", size(given.n, given.n_sizes)},
                           {"k", size(given.k, given.k_sizes)},
                           {"average_m", given.average_m},
                           {"average_n", given.average_n},
                           {"average_k", given.average_k},
                           {"transpose_a", (given.flags & MOE_TRANSPOSE_A) != 0},
                           {"transpose_b", (given.flags & MOE_TRANSPOSE_B) != 0}};
  if (given.rank == 0) return attributes;
  MOE_ASSIGN_OR_RETURN(Dims dims, ShapeOf(given.shape, given.rank));
  if (dims[0] == MOE_TOKENS) {
    dims[0] = 1;
    attributes["open"] = std::string(NameOf(Symbol::kTokens));
  }
  attributes["shape"] = std::vector<int64_t>(dims.begin(), dims.end());
  return attributes;
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_graph_create(moe_graph** graph) {
  static std::atomic<uint64_t> made = 0;
  return Produce(graph, [&]() -> StatusOr<moe_graph*> {
    return new moe_graph{.serial = static_cast<uint32_t>(1 + made++ % UINT32_MAX)};
  });
}

MOE_API void moe_graph_free(moe_graph* graph) { delete graph; }

MOE_API moe_value moe_graph_input(moe_graph* graph, const char* name, DLDataType dtype,
                                  const int64_t* shape, size_t rank) {
  return Extend(graph, "input", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_REQUIRE(
        (dtype.code == kDLFloat || dtype.code == kDLInt) && dtype.bits == 32 && dtype.lanes == 1,
        "is neither f32 nor int32; precision is chosen at load");
    TensorType type{dtype.code == kDLFloat ? DType::kF32 : DType::kI32};
    MOE_ASSIGN_OR_RETURN(type.dims, ShapeOf(shape, rank));
    if (type.dims[0] == MOE_TOKENS) {
      type.dims[0] = 1;
      type.symbol = Symbol::kTokens;
    }
    MOE_RETURN_IF_ERROR(ValidateType(type));
    return b.Input(name, type);
  });
}

MOE_API moe_value moe_graph_parameter(moe_graph* graph, const char* name, const int64_t* shape,
                                      size_t rank) {
  return Extend(graph, "parameter", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const Dims dims, ShapeOf(shape, rank));
    MOE_RETURN_IF_ERROR(ValidateType({DType::kF32, dims}));
    return b.Parameter(name, dims);
  });
}

MOE_API void moe_graph_output(moe_graph* graph, const char* name, moe_value value) {
  Extend(graph, "output", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId id, IdOf(*graph, "its value", value));
    const Value& given = b.graph().values[id];
    MOE_REQUIRE(given.role == Role::kTemporary, "is the ", NameOf(given.role), " ",
                Quoted(given.name), " already, expected a new result of a layer or an op");
    b.Output(name, id);
    MOE_RETURN_IF_ERROR(ClaimName(*graph, id));
    return id;
  });
}

MOE_API moe_value moe_graph_find(moe_graph* graph, const char* name) {
  return Extend(graph, "find", name, [&](GraphBuilder& /*b*/) -> StatusOr<ValueId> {
    const auto found = graph->names.find(name);
    MOE_REQUIRE(found != graph->names.end(), "no value has that name");
    return found->second;
  });
}

MOE_API int64_t moe_graph_columns(moe_graph* graph, moe_value value) {
  int64_t columns = 0;
  Stick(graph, [&]() -> Status {
    MOE_ASSIGN_OR_RETURN(const ValueId id, IdOf(*graph, "columns: the argument", value));
    columns = graph->builder.Columns(id);
    return OkStatus();
  });
  return columns;
}

MOE_API void moe_graph_initialise(moe_graph* graph, moe_value parameter,
                                  const moe_initialiser* initialiser) {
  Stick(graph, [&]() -> Status {
    MOE_ASSIGN_OR_RETURN(const ValueId id, IdOf(*graph, "initialise: the parameter", parameter));
    const Value& value = graph->builder.graph().values[id];
    MOE_REQUIRE(value.role == Role::kParameter, "initialise: ", graph->builder.graph().Label(id),
                " is not a parameter");
    const StatusOr<moe_graph::Start> start = ToStart(initialiser, value.type);
    if (start.ok()) graph->starts[id] = *start;
    return Within(Cat("parameter ", Quoted(value.name)), start.status());
  });
}

MOE_API moe_value moe_graph_embedding(moe_graph* graph, const char* name, moe_value ids,
                                      int64_t vocabulary, int64_t hidden) {
  return Extend(graph, "embedding", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId rows, IdOf(*graph, "ids", ids));
    MOE_RETURN_IF_ERROR(CheckExtent("vocabulary", vocabulary));
    MOE_RETURN_IF_ERROR(CheckExtent("hidden", hidden));
    return b.Apply("embedding", {rows, b.Parameter(name, {vocabulary, hidden})});
  });
}

MOE_API moe_value moe_graph_linear(moe_graph* graph, const char* name, moe_value x, int64_t columns,
                                   uint32_t flags) {
  return Extend(graph, "linear", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId rows, MatrixOf(*graph, x));
    MOE_RETURN_IF_ERROR(CheckExtent("columns", columns));
    MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_BIAS));
    const ValueId weight = b.Parameter(name, {columns, b.Columns(rows)});
    const ValueId bias = flags != 0 ? b.Parameter(Cat(name, "_bias"), {columns}) : kAbsent;
    return b.Apply("linear", {rows, weight, bias});
  });
}

MOE_API moe_value moe_graph_rms_norm(moe_graph* graph, const char* name, moe_value x,
                                     double epsilon) {
  return Extend(graph, "norm", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId rows, MatrixOf(*graph, x));
    const ValueId weight = b.Parameter(name, {b.Columns(rows)});
    return b.Apply("rms_norm", {rows, weight}, {{"epsilon", epsilon}});
  });
}

MOE_API moe_value moe_graph_mlp(moe_graph* graph, const char* name, moe_value x, int64_t width) {
  return Extend(graph, "MLP", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId rows, MatrixOf(*graph, x));
    MOE_RETURN_IF_ERROR(CheckExtent("width", width));
    return Mlp(b, Cat(name, "."), rows, width);
  });
}

MOE_API moe_value moe_graph_attention(moe_graph* graph, const char* name, moe_value x,
                                      moe_value positions,
                                      const moe_graph_attention_options* options) {
  return Extend(graph, "attention", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId rows, MatrixOf(*graph, x));
    MOE_ASSIGN_OR_RETURN(const ValueId places, IdOf(*graph, "positions", positions));
    MOE_READ_STRUCT("moe_graph_attention_options", options);
    MOE_ASSIGN_OR_RETURN(const auto config, ToAttentionConfig(*options, b.Columns(rows)));
    const ValueId frequencies = b.Parameter(Cat(name, ".rope_frequencies"), {config.head_size / 2});
    const double theta = options->rope_theta != 0 ? options->rope_theta : kUsualRopeTheta;
    graph->starts[frequencies].values =
        std::make_shared<const std::vector<float>>(hub::RopeFrequencies(theta, config.head_size));
    return SelfAttention(b, Cat(name, "."), rows, {places, frequencies}, config, kQkNormEpsilon);
  });
}

MOE_API moe_value moe_graph_moe(moe_graph* graph, const char* name, moe_value x,
                                const moe_graph_moe_options* options) {
  return Extend(graph, "MoE layer", name, [&](GraphBuilder& b) -> StatusOr<ValueId> {
    MOE_ASSIGN_OR_RETURN(const ValueId rows, MatrixOf(*graph, x));
    MOE_ASSIGN_OR_RETURN(const MoeConfig config, ToExpertsConfig(options));
    return Moe(b, Cat(name, "."), rows, config);
  });
}

MOE_API moe_value moe_graph_grouped_gemm(moe_graph* graph, moe_value a, moe_value b,
                                         const moe_graph_gemm_options* options) {
  moe_value result = 0;
  const auto add = [&]() -> Status {
    MOE_READ_STRUCT("moe_graph_gemm_options", options);
    ValueIds inputs;
    for (const moe_value operand : {a, b, options->c, options->alpha, options->beta,
                                    options->m_sizes, options->n_sizes, options->k_sizes}) {
      const std::string_view name = FindOp(matmul::kOp)->inputs[inputs.size()].name;
      ValueId& id = inputs.emplace_back(kAbsent);
      if (operand == 0) continue;
      MOE_ASSIGN_OR_RETURN(id, IdOf(*graph, name, operand));
    }
    MOE_ASSIGN_OR_RETURN(Attributes attributes, ToMatmulAttributes(*options));
    result = HandleOf(*graph, graph->builder.Apply(matmul::kOp, inputs, std::move(attributes)));
    return graph->builder.status();
  };
  Stick(graph, [&] { return Within("grouped gemm", add()); });
  return result;
}

MOE_API moe_value moe_graph_einsum(moe_graph* graph, const char* equation, moe_value a,
                                   moe_value b) {
  moe_value result = 0;
  const auto add = [&]() -> Status {
    MOE_REQUIRE(equation != nullptr, "the equation is NULL");
    MOE_ASSIGN_OR_RETURN(const ValueId left, IdOf(*graph, "a", a));
    MOE_ASSIGN_OR_RETURN(const ValueId right, IdOf(*graph, "b", b));
    const std::vector<Value>& values = graph->builder.graph().values;
    MOE_ASSIGN_OR_RETURN(const auto contraction,
                         einsum::Contraction::Of(equation, values[left].type, values[right].type));
    const einsum::Equation& terms = contraction.equation();
    einsum::Lowering lowering(graph->builder, contraction);
    result = HandleOf(*graph, lowering.Multiply({left, terms.a}, {right, terms.b}, terms.d));
    return graph->builder.status();
  };
  Stick(graph, [&] { return Within("einsum", add()); });
  return result;
}

MOE_API void moe_graph_apply(moe_graph* graph, const char* op, const moe_value* operands,
                             size_t operand_count, const moe_attribute* attributes,
                             size_t attribute_count, moe_value* results, size_t result_count) {
  ValueIds made;
  Stick(graph, [&]() -> Status {
    MOE_REQUIRE_POINTER(op);
    MOE_REQUIRE_ARRAY(operands, operand_count);
    MOE_REQUIRE_ARRAY(attributes, attribute_count);
    MOE_REQUIRE_ARRAY(results, result_count);
    MOE_ASSIGN_OR_RETURN(
        made, ApplyStoredOp(*graph, op, {operands, operand_count}, {attributes, attribute_count}));
    return OkStatus();
  });
  // Not before, since `results` may be the operands' own array.
  for (size_t i = 0; results != nullptr && i < result_count; ++i) {
    results[i] = i < made.size() ? HandleOf(*graph, made[i]) : 0;
  }
}

}  // extern "C"
}  // namespace moe::api
