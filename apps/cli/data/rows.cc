#include "cli/data/rows.h"

#include <algorithm>
#include <numeric>

namespace moe::cli {

void Row::Append(const Document& document, int64_t begin, int64_t end) {
  if (begin == end) return;
  const int64_t start = size();
  ids.insert(ids.end(), document.ids.begin() + begin, document.ids.begin() + end);
  targets.insert(targets.end(), document.labels.begin() + begin + 1, document.labels.begin() + end);
  targets.push_back(kIgnore);
  positions.resize(ids.size());
  std::iota(positions.data() + start, positions.data() + size(), 0);
  target_count +=
      end - begin - std::count(targets.data() + start, targets.data() + size(), kIgnore);
}

std::vector<Row> PackRows(const std::vector<Document>& documents, int64_t length) {
  std::vector<Row> rows(1);
  for (const Document& document : documents) {
    const int64_t size = std::ssize(document.ids);
    if (document.whole && rows.back().size() + size > length) rows.emplace_back();
    for (int64_t done = 0; done < size;) {
      if (rows.back().size() == length) rows.emplace_back();
      const int64_t end = std::min(size, done + length - rows.back().size());
      rows.back().Append(document, done, end);
      done = end;
    }
  }
  std::erase_if(rows, [](const Row& row) { return row.target_count == 0; });
  return rows;
}

}  // namespace moe::cli
