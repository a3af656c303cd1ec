#include "engine/page_book.h"

#include <algorithm>
#include <numeric>

#include "ops/defs/paging.h"

namespace moe {

PageBook::PageBook(int64_t pages, int64_t sequences, int64_t max_length)
    : sequences_(sequences), holders_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  for (Sequence& sequence : sequences_) {
    sequence.pages.reserve(std::min(pages, CeilDiv(max_length, kPageTokens)));
  }
}

int64_t PageBook::PagesWanted(int sequence, int64_t tokens) const {
  return CeilDiv(length(sequence) + tokens, kPageTokens) - std::ssize(pages(sequence));
}

int64_t PageBook::CopiesWanted(std::span<int> growing) const {
  const auto sharing =
      std::ranges::partition(growing, [&](int sequence) { return !EndsInSharedPage(sequence); });
  const auto last_page = [&](int sequence) { return pages(sequence).back(); };
  std::ranges::sort(sharing, {}, last_page);
  int64_t copies = 0;
  for (auto first = sharing.begin(); first != sharing.end();) {
    const int32_t page = last_page(*first);
    const auto end = std::ranges::upper_bound(first, sharing.end(), page, {}, last_page);
    // If all its holders write into a page, the last has it to itself by then.
    copies += std::min<int64_t>(end - first, holders_[page] - 1);
    first = end;
  }
  return copies;
}

void PageBook::Resize(int sequence, int64_t length) {
  std::vector<int32_t>& held = sequences_[sequence].pages;
  const int64_t wanted = CeilDiv(length, kPageTokens);
  while (std::ssize(held) < wanted) TakePage(held);
  while (std::ssize(held) > wanted) ReturnPage(held);
  sequences_[sequence].length = length;
}

void PageBook::Share(int sequence, int source, int64_t length) {
  if (sequence == source) return Resize(sequence, length);
  Resize(sequence, 0);
  for (const int32_t page : pages(source).first(CeilDiv(length, kPageTokens))) {
    sequences_[sequence].pages.push_back(page);
    ++holders_[page];
  }
  sequences_[sequence].length = length;
}

int32_t PageBook::Unshare(int sequence) {
  if (!EndsInSharedPage(sequence)) return -1;
  std::vector<int32_t>& held = sequences_[sequence].pages;
  const int32_t shared = held.back();
  ReturnPage(held);
  TakePage(held);
  return shared;
}

bool PageBook::EndsInSharedPage(int sequence) const {
  return length(sequence) % kPageTokens != 0 && holders_[pages(sequence).back()] > 1;
}

void PageBook::TakePage(std::vector<int32_t>& held) {
  holders_[held.emplace_back(free_.back())] = 1;
  free_.pop_back();
}

void PageBook::ReturnPage(std::vector<int32_t>& held) {
  if (--holders_[held.back()] == 0) free_.push_back(held.back());
  held.pop_back();
}

}  // namespace moe
