#include "serve/slots.h"

#include <algorithm>

namespace moe::serve {

Slots::Slots(Context& context, int64_t count)
    : context_(context), slots_(count), page_tokens_(context.Stats().value().page_tokens) {
  CountPages();
}

int64_t Slots::Reusable(std::span<const int32_t> tokens, std::span<const int32_t> held) const {
  const auto common = std::ranges::mismatch(held, tokens.first(tokens.size() - 1)).in1;
  return (common - held.begin()) / page_tokens_ * page_tokens_;
}

Slots::Match Slots::LongestMatch(std::span<const int32_t> tokens) const {
  Match best;
  for (int32_t slot = 0; slot < std::ssize(slots_); ++slot) {
    if (length(slot) < std::max(best.length, page_tokens_)) continue;
    const int64_t common = Reusable(tokens, slots_[slot].tokens);
    if (common > best.length || (common == best.length && slots_[slot].idle)) best = {slot, common};
  }
  return best;
}

int32_t Slots::Take(const Match& match) {
  Slot& source = slots_[match.slot];
  source.used_at = match.length > 0 ? ++clock_ : source.used_at;
  // An idle source with no whole page beyond the match loses nothing by being taken over.
  const bool take_over = source.idle && length(match.slot) - match.length < page_tokens_;
  int32_t slot = take_over ? match.slot : Oldest(/*empty=*/true);
  if (slot < 0) slot = Oldest(/*empty=*/false);
  if (slot == match.slot) {
    Cut(slot, match.length);
  } else {
    Cut(slot, 0);
    context_.Share(slot, match.slot, match.length).value();
    slots_[slot].tokens.assign(source.tokens.begin(), source.tokens.begin() + match.length);
  }
  slots_[slot].idle = false;
  return slot;
}

void Slots::Grow(int32_t slot, std::span<const int32_t> tokens) {
  Tokens& held = slots_[slot].tokens;
  free_pages_ -= PagesOf(length(slot) + std::ssize(tokens)) - PagesOf(length(slot));
  held.insert(held.end(), tokens.begin(), tokens.end());
}

void Slots::Release(int32_t slot, bool keep) {
  slots_[slot].idle = true;
  slots_[slot].used_at = ++clock_;
  Cut(slot, keep ? length(slot) / page_tokens_ * page_tokens_ : 0);
}

bool Slots::MakeFree(int64_t pages) {
  while (free_pages_ < pages) {
    const int32_t slot = Oldest(/*empty=*/false);
    if (slot < 0) return false;
    Cut(slot, std::max<int64_t>(length(slot) - (pages - free_pages_) * page_tokens_, 0));
  }
  return true;
}

int32_t Slots::Oldest(bool empty) const {
  int32_t oldest = -1;
  for (int32_t i = 0; i < std::ssize(slots_); ++i) {
    if (!slots_[i].idle || slots_[i].tokens.empty() != empty) continue;
    if (oldest < 0 || slots_[i].used_at < slots_[oldest].used_at) oldest = i;
  }
  return oldest;
}

void Slots::Cut(int32_t slot, int64_t length) {
  Tokens& held = slots_[slot].tokens;
  if (length == std::ssize(held)) return;
  context_.Truncate(slot, length).value();
  held.resize(length);
  CountPages();
}

// Only the context knows whether another slot holds a page too. Asking it waits for the device, so
// a step that only grows does not.
void Slots::CountPages() { free_pages_ = context_.Stats().value().free_tokens / page_tokens_; }

}  // namespace moe::serve
