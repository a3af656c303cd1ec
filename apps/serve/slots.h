#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/cpp/context.h"
#include "engine/cpp/text.h"

namespace moe::serve {

// The sequences of a context, and the tokens that each holds. One that no job uses is idle, and
// keeps its tokens for later prompts until its slot or its pages are needed.
//
// Only whole pages are shared or cut off, so no page is ever copied, and growth takes exactly the
// pages that the lengths imply.
class Slots {
 public:
  // `context` is empty, and has `count` sequences.
  Slots(Context& context, int64_t count);

  int64_t page_tokens() const { return page_tokens_; }
  int64_t free_pages() const { return free_pages_; }
  int64_t length(int32_t slot) const { return std::ssize(slots_[slot].tokens); }
  int64_t PagesOf(int64_t tokens) const { return (tokens + page_tokens_ - 1) / page_tokens_; }

  // How much of `tokens` can be taken from `held`: whole pages, and never the last token, which has
  // to run for its logits.
  int64_t Reusable(std::span<const int32_t> tokens, std::span<const int32_t> held) const;

  struct Match {
    int32_t slot = 0;
    int64_t length = 0;
  };
  Match LongestMatch(std::span<const int32_t> tokens) const;
  // A slot that begins with the match. One must be idle.
  int32_t Take(const Match& match);
  // Notes tokens that a step has appended.
  void Grow(int32_t slot, std::span<const int32_t> tokens);
  void Release(int32_t slot, bool keep);
  // Shortens idle slots, the least recently used first, until so many pages are free. False if even
  // all of theirs are too few.
  bool MakeFree(int64_t pages);

 private:
  struct Slot {
    Tokens tokens;
    bool idle = true;
    int64_t used_at = 0;
  };

  // Among the idle ones that are, or are not, empty. -1 if there is none.
  int32_t Oldest(bool empty) const;
  void Cut(int32_t slot, int64_t length);
  void CountPages();

  Context& context_;
  std::vector<Slot> slots_;
  int64_t page_tokens_;
  int64_t free_pages_ = 0;
  int64_t clock_ = 0;
};

}  // namespace moe::serve
