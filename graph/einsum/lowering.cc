#include "graph/einsum/lowering.h"

#include "ops/defs/einsum/ops.h"

namespace moe::einsum {
namespace {

// What an open axis counts when copies are compared.
constexpr int64_t kSupposedTokens = 1024;

}  // namespace

// Each set of labels can take its order from any term that has it.
Lowering::Grouping Lowering::Cheapest(const std::string& left, const std::string& right,
                                      const std::string& result) const {
  const Contraction& c = contraction_;
  const std::string batch = c.Batch();
  Grouping best;
  int64_t least = INT64_MAX;
  for (const std::string* leader : {&left, &right, &result}) {
    for (int choice = 0; choice < 8; ++choice) {
      const Grouping g{.batch = Among(*leader, batch),
                       .rows = Without((choice & 1) != 0 ? result : left, right),
                       .columns = Without((choice & 2) != 0 ? result : right, left),
                       .depth = Without((choice & 4) != 0 ? right : left, result)};
      const auto copied = [&](const std::string& term, const std::string& x, const std::string& y) {
        const bool fits =
            c.LieAlike(term, Cat(g.batch, x, y)) || c.LieAlike(term, Cat(g.batch, y, x));
        return fits ? 0 : c.CountOf(term) * (c.IsOpen(term) ? kSupposedTokens : 1);
      };
      const int64_t elements = copied(left, g.rows, g.depth) + copied(right, g.depth, g.columns) +
                               copied(result, g.rows, g.columns);
      if (elements >= least) continue;
      least = elements;
      best = g;
    }
  }
  return best;
}

ValueId Lowering::Arranged(const Term& term, const std::string& labels) {
  if (contraction_.LieAlike(term.labels, labels)) return term.id;
  const auto [copy, is_new] = copies_.try_emplace({term.id, labels});
  if (is_new) {
    copy->second = builder_.Apply(kPermute, {term.id}, contraction_.Permuting(term.labels, labels));
  }
  return copy->second;
}

Lowering::Factor Lowering::Stacked(const Term& term, const std::string& batch,
                                   const std::string& rows, const std::string& columns,
                                   bool rather_transposed) {
  const std::string plain = batch + rows + columns, turned = batch + columns + rows;
  const bool is_turned = contraction_.LieAlike(term.labels, turned);
  const bool transposed =
      contraction_.LieAlike(term.labels, plain) == is_turned ? rather_transposed : is_turned;
  return {Arranged(term, transposed ? turned : plain), transposed};
}

// Where there is a choice, an open size comes to count the rows of the factors as they are stored,
// which is the form that the tuned kernels take. So N is never open.
ValueId Lowering::Multiply(Term left, Term right, const std::string& result) {
  const Contraction& c = contraction_;
  Grouping g = Cheapest(left.labels, right.labels, result);
  const bool is_plain = c.LieAlike(result, g.batch + g.rows + g.columns);
  const bool is_turned = c.LieAlike(result, g.batch + g.columns + g.rows);
  if (is_plain == is_turned ? c.IsOpen(g.columns) : is_turned) {
    std::swap(left, right);
    std::swap(g.rows, g.columns);
  }
  const bool open_rows = c.IsOpen(g.rows), open_depth = c.IsOpen(g.depth);
  const Factor a = Stacked(left, g.batch, g.rows, g.depth, /*rather_transposed=*/open_depth);
  const Factor b = Stacked(right, g.batch, g.depth, g.columns, /*rather_transposed=*/false);

  const int64_t groups = c.CountOf(g.batch), m = c.CountOf(g.rows), k = c.CountOf(g.depth);
  ValueIds inputs = {a.id, b.id};
  if (open_rows || open_depth) {
    inputs.resize(matmul::kK + 1, kAbsent);
    inputs[open_rows ? matmul::kM : matmul::kK] =
        builder_.Apply(kEvenOffsets, {a.id}, {{"groups", groups}, {"columns", open_rows ? k : m}});
  }
  Term product{.labels = is_plain || is_turned ? result : g.batch + g.rows + g.columns};
  const TensorType type = c.TypeOf(product.labels);
  product.id = builder_.Apply(matmul::kOp, std::move(inputs),
                              {{"groups", groups},
                               {"m", open_rows ? matmul::kRagged : m},
                               {"n", c.CountOf(g.columns)},
                               {"k", open_depth ? matmul::kRagged : k},
                               {"transpose_a", a.transposed},
                               {"transpose_b", b.transposed},
                               {"shape", std::vector<int64_t>(type.dims.begin(), type.dims.end())},
                               {"open", std::string(NameOf(type.symbol))},
                               {"zero_rest", false}});
  return Arranged(product, result);
}

}  // namespace moe::einsum
