#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace moe {

// Which pages of the KV cache each sequence holds, alone or with others. It allocates nothing after
// construction.
class PageBook {
 public:
  PageBook(int64_t pages, int64_t sequences, int64_t max_length);

  int64_t length(int sequence) const { return sequences_[sequence].length; }
  std::span<const int32_t> pages(int sequence) const { return sequences_[sequence].pages; }
  int64_t free_pages() const { return static_cast<int64_t>(free_.size()); }

  // The pages that `sequence` lacks for `tokens` more, beside any that Unshare takes.
  int64_t PagesWanted(int sequence, int64_t tokens) const;
  // The pages that Unshare takes if all these different sequences grow. It reorders them.
  int64_t CopiesWanted(std::span<int> growing) const;
  // Takes or returns pages; there must be enough.
  void Resize(int sequence, int64_t length);
  // Gives `sequence` the first `length` tokens of another, in place of its own.
  void Share(int sequence, int source, int64_t length);
  // Before a sequence grows: if it would write into a shared page, it gets a free one in its place.
  // Returns the page that must then be copied to its last one, or -1.
  int32_t Unshare(int sequence);

 private:
  struct Sequence {
    int64_t length = 0;
    std::vector<int32_t> pages;
  };

  bool EndsInSharedPage(int sequence) const;
  void TakePage(std::vector<int32_t>& held);
  void ReturnPage(std::vector<int32_t>& held);

  std::vector<Sequence> sequences_;
  std::vector<int32_t> holders_;  // How many, by page.
  std::vector<int32_t> free_;
};

}  // namespace moe
