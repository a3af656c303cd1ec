#include "ops/select/probe/paged_batch.h"

#include <algorithm>
#include <cmath>

#include "ops/defs/paging.h"

namespace moe::probe {
namespace {

constexpr int kSparePages = 3;

int PagesOf(const Sequence& sequence) {
  return CeilDiv(sequence.past + sequence.rows, kPageTokens);
}

}  // namespace

PagedBatch::PagedBatch(Random& random, const std::vector<Sequence>& batch, int heads, int head_size,
                       bool written) {
  int64_t pages = kSparePages;
  for (const Sequence& sequence : batch) pages += PagesOf(sequence) - sequence.shared_pages;
  std::vector<int32_t> free_pages = random.Permutation(pages);
  cache = By(Symbol::kPages, Filled({pages, 2, heads, kPageTokens, head_size}, NAN));

  std::vector<int32_t> table, row_positions, row_starts, spans;
  for (const Sequence& sequence : batch) {
    const int start = static_cast<int>(table.size());
    for (int page = 0; page < PagesOf(sequence); ++page) {
      const bool shared = page < sequence.shared_pages;
      table.push_back(shared ? table[page] : free_pages.back());
      if (!shared) free_pages.pop_back();
    }
    spans.insert(spans.end(), {static_cast<int32_t>(row_positions.size()), sequence.rows});
    for (int row = 0; row < sequence.rows; ++row) {
      row_positions.push_back(sequence.past + row);
      row_starts.push_back(start);
    }

    const PagedLayout layout{.page_table = table.data(), .heads = heads, .head_size = head_size};
    const int cached = sequence.past + (written ? sequence.rows : 0);
    for (int position = sequence.shared_pages * kPageTokens; position < cached; ++position) {
      for (int head = 0; head < heads; ++head) {
        const int64_t key = layout.KeyAt(start, position, head);
        for (const int64_t at : {key, key + layout.ValueStride()}) {
          std::ranges::copy(random.Values({head_size}).floats, cache.floats.begin() + at);
        }
      }
    }
  }
  positions = ByToken(Ints({std::ssize(row_positions)}, row_positions));
  table_starts = ByToken(Ints({std::ssize(row_starts)}, row_starts));
  page_table = By(Symbol::kTableEntries, Ints({std::ssize(table)}, table));
  sequences = By(Symbol::kSequences, Ints({std::ssize(batch), 2}, spans));
}

}  // namespace moe::probe
