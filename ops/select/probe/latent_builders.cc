#include "ops/select/probe/latent_builders.h"

#include <cmath>

namespace moe::probe {
namespace {

// With rows of each of the `widths`.
Case CaseOnRows(Random& random, const Latents& latents, int64_t rows,
                std::initializer_list<int64_t> widths) {
  Case test{.name = Cat(rows, "_rows_", latents.name()),
            .attributes = {{"key_size", latents.shape.key_size},
                           {"value_size", latents.shape.value_size}}};
  for (const int64_t width : widths) test.inputs.push_back(ByToken(random.Values({rows, width})));
  return test;
}

Case ProductCase(Random& random, const Latents& latents, int64_t rows, int64_t head_size) {
  const LatentShape& shape = latents.shape;
  Case test = CaseOnRows(random, latents, rows, {shape.heads * head_size});
  test.inputs.push_back(random.Weights({shape.KeyRow(shape.heads), latents.rank}));
  return test;
}

// Its cache is the keys of a plain one with a single head.
PagedBatch LatentBatch(Random& random, const Latents& latents, const std::vector<Sequence>& batch,
                       bool written) {
  PagedBatch paged(random, batch, 1, latents.columns(), written);
  const int64_t pages = paged.cache.dims[0], each = int64_t{kPageTokens} * latents.columns();
  std::vector<float> keys;
  for (int64_t page = 0; page < pages; ++page) {
    const auto first = paged.cache.floats.begin() + 2 * page * each;
    keys.insert(keys.end(), first, first + each);
  }
  paged.cache =
      By(Symbol::kPages, Floats({pages, kPageTokens, latents.columns()}, std::move(keys)));
  return paged;
}

}  // namespace

Case LatentHeadsCase(Random& random, const Latents& latents, int64_t rows) {
  const LatentShape& shape = latents.shape;
  Case test = CaseOnRows(random, latents, rows, {shape.KeyRow(shape.heads), shape.shared_size});
  test.exact = true;
  return test;
}

Case LatentHeadsGradCase(Random& random, const Latents& latents, int64_t rows) {
  const LatentShape& shape = latents.shape;
  return CaseOnRows(random, latents, rows,
                    {shape.heads * shape.head_size(), shape.heads * shape.value_size});
}

Case AbsorbCase(Random& random, const Latents& latents, int64_t rows) {
  return ProductCase(random, latents, rows, latents.shape.head_size());
}

Case ExpandCase(Random& random, const Latents& latents, int64_t rows) {
  return ProductCase(random, latents, rows, latents.rank);
}

Case LatentWriteCase(Random& random, const Latents& latents, const std::vector<Sequence>& batch) {
  const PagedBatch paged = LatentBatch(random, latents, batch, /*written=*/false);
  const auto rows = [&](int64_t width) { return ByToken(random.Values({paged.rows(), width})); };
  return {.name = Cat(paged.rows(), "_rows_", latents.name()),
          .inputs = {rows(latents.rank), rows(latents.shape.shared_size), paged.positions,
                     paged.table_starts, paged.page_table, paged.cache},
          .exact = true};
}

Case LatentAttentionCase(Random& random, const Latents& latents,
                         const std::vector<Sequence>& batch) {
  const PagedBatch paged = LatentBatch(random, latents, batch, /*written=*/true);
  const bool decode = paged.rows() == std::ssize(batch);
  return {
      Cat(decode ? "decode_" : "prompt_", paged.rows(), "_rows_", latents.name()),
      {ByToken(random.Values({paged.rows(), latents.shape.heads * latents.columns()})),
       paged.positions, paged.table_starts, paged.page_table, paged.cache, paged.sequences},
      {{"scale", 1.3 / std::sqrt(latents.columns())}, {"rank", latents.rank}, {"decode", decode}}};
}

}  // namespace moe::probe
