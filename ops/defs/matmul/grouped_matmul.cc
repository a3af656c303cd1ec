// D[g] = alpha[g] op(A[g]) op(B[g]) + beta[g] C[g] for each of the `groups`, summed in f32.
// op(A) is M x K and op(B) is K x N; with `transpose_a` A is stored K x M, and with `transpose_b`
// B is stored N x K. The groups' row-major matrices lie end to end in a tensor of any shape, and
// of any float type.
//
// Each of M, N and K is the like-named attribute or, where that is -1, the like-named operand:
// a size for each group, or one more offset than groups, whose differences are the sizes. A tensor
// whose matrices have a constant size holds exactly those, and the others may have room to spare.
// Nothing vouches for the sizes. A negative one counts as 0, and the first group that overruns an
// operand, or has a size above 2^30, is left out with all after it. With `zero_rest`, D is zero
// after its last group. Without, the place of a group that is left out may come to hold anything.
//
// C may be D itself. Without alpha or beta, it is 1. C is not read where beta is 0. A and B may
// both be left out where K is the constant 0. Without `f32_output` D has the activation type.
//
// An FP8 value is its code times its scale, if there are scales. With an empty `a_block` each group
// has one. Otherwise a block of that many rows and columns, of the matrix as it is stored, has one,
// and a group's scales are a row-major matrix too, which lie end to end.
//
// D has the shape `shape`, whose leading axis is a multiple of the symbol `open`. By default it has
// that of C; or [groups, M, N]; or, where only M is ragged, a row for each row of op(A).
//
// The averages are hints for the choice of kernels, and 0 gives none.

#include "ops/defs/matmul/grouped_matmul.h"

#include <algorithm>
#include <cmath>

#include "ops/defs/rules.h"

namespace moe::matmul {
namespace {

constexpr int64_t kMaxConstant = int64_t{1} << 28;

Status RequireSize(const Signature& op, int operand, std::string_view name) {
  const int64_t size = op.attributes.Int(name);
  const int64_t groups = op.attributes.Int("groups");
  const int64_t average = op.attributes.Int(Cat("average_", name));
  MOE_REQUIRE(average >= 0 && average <= INT32_MAX, "the average of ", name, " is ", average,
              ", expected a size, or 0 for no hint");
  if (!op.has(operand)) {
    const int least = operand == kK ? 0 : 1;
    MOE_REQUIRE(size != kRagged, name, " has neither a constant nor sizes on the device");
    MOE_REQUIRE(size >= least && size <= kMaxConstant, name, " is ", size, ", expected ", least,
                " to ", kMaxConstant);
    return OkStatus();
  }
  const TensorType& sizes = op[operand];
  MOE_REQUIRE(size == kRagged, name, " has both the constant ", size, " and sizes on the device");
  MOE_REQUIRE(
      sizes.symbol == Symbol::kNone && (sizes.dims[0] == groups || sizes.dims[0] == groups + 1),
      name, " is ", sizes, ", expected ", groups, " sizes or ", groups + 1, " offsets");
  return OkStatus();
}

Status RequireMatrices(std::string_view name, const TensorType& type, int64_t groups, int64_t rows,
                       int64_t columns) {
  MOE_REQUIRE(IsFloat(type.dtype), name, " is ", type, ", expected floats");
  if (rows == kRagged || columns == kRagged) return OkStatus();
  const int64_t count = type.dims.Count();
  MOE_REQUIRE(
      type.symbol == Symbol::kNone && count % groups == 0 && count / groups == rows * columns, name,
      " is ", type, ", expected ", groups, " matrices of ", rows, " x ", columns);
  return OkStatus();
}

Status RequireBlock(const Attributes& attributes, std::string_view name) {
  const std::vector<int64_t> block = attributes.Ints(name);
  const auto side = [](int64_t extent) { return extent == 1 || extent == kScaleBlock; };
  MOE_REQUIRE(block.empty() || (block.size() == 2 && side(block[0]) && side(block[1]) &&
                                block[0] * block[1] > 1),
              name, " is ", ToText(block), ", expected [], [1, 128], [128, 1] or [128, 128]");
  return OkStatus();
}

// A or B, with its scales. `rows` and `columns` are as it is stored.
Status RequireFactor(const Signature& op, int operand, const Form& form, int64_t rows,
                     int64_t columns) {
  const std::string_view name = operand == kA ? "a" : "b";
  const int scales = operand == kA ? kAScales : kBScales;
  const Scaling& scaling = operand == kA ? form.a_scaling : form.b_scaling;
  MOE_REQUIRE(op.has(operand) == (form.k != 0), name,
              form.k == 0 ? " is given, but k is 0" : " is missing");
  if (op.has(operand)) {
    MOE_RETURN_IF_ERROR(RequireMatrices(name, op[operand], form.groups, rows, columns));
  }
  if (!op.has(scales)) {
    MOE_REQUIRE(!scaling.blocked, name, " has blocks but no scales");
    return OkStatus();
  }
  MOE_REQUIRE(op.has(operand) && IsFp8(op[operand].dtype), name, " has scales, but is not FP8");
  if (!scaling.blocked) {
    rows = columns = 1;
  } else if (rows != kRagged && columns != kRagged) {
    rows = CeilDiv(rows, int64_t{1} << scaling.row_shift);
    columns = scaling.Across(columns);
  }
  return RequireMatrices(Cat(name, "_scales"), op[scales], form.groups, rows, columns);
}

StatusOr<TensorType> ResultType(const Signature& op, const Form& form) {
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  const std::vector<int64_t> shape = op.attributes.Ints("shape");
  const std::optional<Symbol> open = ParseSymbol(op.attributes.String("open"));
  MOE_REQUIRE(open && (*open == Symbol::kNone || !shape.empty()), "open is ",
              Quoted(op.attributes.String("open")), ", expected the symbol of the shape's rows");
  if (!shape.empty()) {
    double count = 1;
    for (const int64_t extent : shape) count *= std::max<double>(extent, 0);
    MOE_REQUIRE(shape.size() <= kMaxRank && count >= 1 && count < Places::kTooMany, "the shape is ",
                ToText(shape), ", which no tensor can have");
    return TensorType{dtype, Dims(shape), *open};
  }
  if (op.has(kC)) return TensorType{dtype, op[kC].dims, op[kC].symbol};
  if (form.m != kRagged && form.n != kRagged) {
    MOE_REQUIRE(form.m * form.n < Places::kTooMany / form.groups, form.groups, " results of ",
                form.m, " x ", form.n, " are too large");
    return TensorType{dtype, {form.groups, form.m, form.n}};
  }
  MOE_REQUIRE(form.n != kRagged && form.k > 0 && op[kA].dims.Count() % form.k == 0 &&
                  op[kA].dims.Count() / form.k < Places::kTooMany / form.n,
              "the result's shape does not follow from the operands, so it must be given");
  return TensorType{dtype, {op[kA].dims.Count() / form.k, form.n}, op[kA].symbol};
}

OutputTypes InferMatmul(const Signature& op) {
  const int64_t groups = op.attributes.Int("groups");
  MOE_REQUIRE(groups >= 1 && groups <= kMaxGroups, "groups is ", groups, ", expected 1 to ",
              kMaxGroups);
  MOE_RETURN_IF_ERROR(RequireSize(op, kM, "m"));
  MOE_RETURN_IF_ERROR(RequireSize(op, kN, "n"));
  MOE_RETURN_IF_ERROR(RequireSize(op, kK, "k"));
  MOE_RETURN_IF_ERROR(RequireBlock(op.attributes, "a_block"));
  MOE_RETURN_IF_ERROR(RequireBlock(op.attributes, "b_block"));
  const Form f = FormOf(op.attributes);
  MOE_RETURN_IF_ERROR(f.transpose_a ? RequireFactor(op, kA, f, f.k, f.m)
                                    : RequireFactor(op, kA, f, f.m, f.k));
  MOE_RETURN_IF_ERROR(f.transpose_b ? RequireFactor(op, kB, f, f.n, f.k)
                                    : RequireFactor(op, kB, f, f.k, f.n));
  if (op.has(kAlpha)) MOE_RETURN_IF_ERROR(defs::RequireVector("alpha", op[kAlpha], groups));
  if (op.has(kBeta)) MOE_RETURN_IF_ERROR(defs::RequireVector("beta", op[kBeta], groups));
  MOE_REQUIRE(op.has(kC) || !op.has(kBeta), "beta is given without c");

  MOE_ASSIGN_OR_RETURN(const TensorType d, ResultType(op, f));
  MOE_RETURN_IF_ERROR(RequireMatrices("the result", d, groups, f.m, f.n));
  if (op.has(kC)) {
    const TensorType& c = op[kC];
    MOE_REQUIRE(IsFloat(c.dtype) && !IsFp8(c.dtype) && c.symbol == d.symbol &&
                    c.dims.Count() == d.dims.Count(),
                "c is ", c, ", expected f32, f16 or bf16 of the size of the result, ", d);
  }
  return {{d}};
}

Cost MatmulCost(const Problem& problem) {
  const auto [m, n, k] = AveragesOf(problem);
  return {.flops = 2 * m * n * k * problem.attributes.Int("groups") * problem.occupancy,
          .bytes = OperandBytes(problem)};
}

Scaling ScalingOf(const std::vector<int64_t>& block) {
  constexpr int kShift = std::countr_zero<unsigned>(kScaleBlock);
  if (block.empty()) return {};
  return {true, block[0] == 1 ? 0 : kShift, block[1] == 1 ? 0 : kShift};
}

}  // namespace

Form FormOf(const Attributes& attributes) {
  return {.groups = static_cast<int>(attributes.Int("groups")),
          .m = attributes.Int("m"),
          .n = attributes.Int("n"),
          .k = attributes.Int("k"),
          .transpose_a = attributes.Bool("transpose_a"),
          .transpose_b = attributes.Bool("transpose_b"),
          .a_scaling = ScalingOf(attributes.Ints("a_block")),
          .b_scaling = ScalingOf(attributes.Ints("b_block")),
          .zero_rest = attributes.Bool("zero_rest")};
}

Layout LayoutOf(const Form& form, const Call& call) {
  const auto& in = call.inputs;
  const auto size = [&](int64_t constant, const Tensor& values) {
    return Size{constant, values.as<int32_t>(), values.present() && values.dims[0] > form.groups};
  };
  const auto room = [](const Tensor& tensor) {
    return tensor.present() ? Room{tensor.rows(), tensor.columns()} : Room{};
  };
  return {
      form,         size(form.m, in[kM]),  size(form.n, in[kN]), size(form.k, in[kK]), room(in[kA]),
      room(in[kB]), room(call.outputs[0]), room(in[kAScales]),   room(in[kBScales])};
}

Factor FactorOf(const Form& form, const Call& call, Operands operand) {
  const bool a = operand == kA;
  return {.data = call.inputs[operand].as<std::byte>(),
          .dtype = call.inputs[operand].dtype,
          .element_bytes = static_cast<int>(SizeOf(call.inputs[operand].dtype)),
          .scales = call.inputs[a ? kAScales : kBScales].as<float>(),
          .scaling = a ? form.a_scaling : form.b_scaling,
          .lines_are_rows = a ? !form.transpose_a : form.transpose_b};
}

Averages AveragesOf(const Problem& problem) {
  const Attributes& attributes = problem.attributes;
  const auto each = [&](const Tensor& tensor) {
    return std::max(1.0, static_cast<double>(tensor.dims.Count()) / attributes.Int("groups"));
  };
  const double a = each(problem.inputs[kA]), b = each(problem.inputs[kB]);
  const double d = each(problem.outputs[0]);
  const auto average = [&](std::string_view name, double square) {
    const int64_t constant = attributes.Int(name), hint = attributes.Int(Cat("average_", name));
    return constant != kRagged ? constant : hint > 0 ? hint : std::sqrt(square);
  };
  return {average("m", a * d / b), average("n", b * d / a), average("k", a * b / d)};
}

}  // namespace moe::matmul

namespace moe::defs {

OpDef GroupedMatmul() {
  const auto optional = [](std::string_view name, Element element, int rank) {
    return OperandDef{.name = name, .element = element, .rank = rank, .optional = true};
  };
  return {
      .name = matmul::kOp,
      .inputs =
          {
              optional("a", Element::kAny, kAnyRank),
              optional("b", Element::kAny, kAnyRank),
              optional("c", Element::kAny, kAnyRank),
              optional("alpha", Element::kF32, 1),
              optional("beta", Element::kF32, 1),
              optional("m", Element::kI32, 1),
              optional("n", Element::kI32, 1),
              optional("k", Element::kI32, 1),
              optional("a_scales", Element::kF32, kAnyRank),
              optional("b_scales", Element::kF32, kAnyRank),
          },
      .outputs = {"d"},
      .attributes = {{"groups", int64_t{1}},
                     {"m", matmul::kRagged},
                     {"n", matmul::kRagged},
                     {"k", matmul::kRagged},
                     {"transpose_a", false},
                     {"transpose_b", false},
                     {"a_block", std::vector<int64_t>()},
                     {"b_block", std::vector<int64_t>()},
                     {"shape", std::vector<int64_t>()},
                     {"open", std::string()},
                     {"f32_output", false},
                     {"zero_rest", true},
                     {"average_m", int64_t{0}},
                     {"average_n", int64_t{0}},
                     {"average_k", int64_t{0}}},
      .infer = matmul::InferMatmul,
      .cost = matmul::MatmulCost,
      .gradient = matmul::Differentiate,
  };
}

}  // namespace moe::defs
