#include "engine/page_book.h"

#include <algorithm>
#include <numeric>

#include "ops/defs/paging.h"

namespace moe {

PageBook::PageBook(int64_t pages, int64_t sequences, int64_t max_length)
    : sequences_(sequences), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  for (Sequence& sequence : sequences_) {
    sequence.pages.reserve(std::min(pages, CeilDiv(max_length, kPageTokens)));
  }
}

int64_t PageBook::PagesWanted(int sequence, int64_t tokens) const {
  return CeilDiv(length(sequence) + tokens, kPageTokens) - std::ssize(pages(sequence));
}

void PageBook::Resize(int sequence, int64_t length) {
  std::vector<int32_t>& held = sequences_[sequence].pages;
  const int64_t wanted = CeilDiv(length, kPageTokens);
  const auto move_page = [](std::vector<int32_t>& from, std::vector<int32_t>& to) {
    to.push_back(from.back());
    from.pop_back();
  };
  while (std::ssize(held) < wanted) move_page(free_, held);
  while (std::ssize(held) > wanted) move_page(held, free_);
  sequences_[sequence].length = length;
}

}  // namespace moe
