#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace moe {

// Which pages of the KV cache each sequence holds. It allocates nothing after construction.
class PageBook {
 public:
  PageBook(int64_t pages, int64_t sequences, int64_t max_length);

  int64_t length(int sequence) const { return sequences_[sequence].length; }
  std::span<const int32_t> pages(int sequence) const { return sequences_[sequence].pages; }
  int64_t free_pages() const { return static_cast<int64_t>(free_.size()); }

  // The pages that `sequence` lacks for `tokens` more.
  int64_t PagesWanted(int sequence, int64_t tokens) const;
  // Takes or returns pages; there must be enough.
  void Resize(int sequence, int64_t length);

 private:
  struct Sequence {
    int64_t length = 0;
    std::vector<int32_t> pages;
  };

  std::vector<Sequence> sequences_;
  std::vector<int32_t> free_;
};

}  // namespace moe
