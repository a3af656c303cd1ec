#include "engine/text/merges.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/text/utf8.h"
#include "serialization/json_value.h"

namespace moe::text {
namespace {

// A merge is spelt "left right" or ["left", "right"].
std::optional<std::pair<std::string_view, std::string_view>> ReadPair(const Json& merge) {
  const auto text = [](const Json& value) -> std::string_view {
    return value.get_ref<const std::string&>();
  };
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    return std::pair(text(merge[0]), text(merge[1]));
  }
  if (!merge.is_string() || std::ranges::count(text(merge), ' ') != 1) return std::nullopt;
  const size_t space = text(merge).find(' ');
  return std::pair(text(merge).substr(0, space), text(merge).substr(space + 1));
}

// The lowest of a row of ranks. Each level above the row holds the lowest of every eight below it.
// Unlike a heap it keeps no stale entries, and a merge touches few cache lines however long the
// row.
class Tournament {
 public:
  template <typename RankAt>
  Tournament(std::vector<uint32_t>& nodes, size_t size, RankAt rank_at) : nodes_(nodes) {
    for (size_t width = size; width > 1; ++top_) {
      width = (width + kFanOut - 1) / kFanOut;
      starts_[top_ + 1] = starts_[top_] + width * kFanOut;
    }
    nodes_.assign(starts_[top_] + 1, UINT32_MAX);
    for (size_t i = 0; i < size; ++i) nodes_[i] = rank_at(i);
    for (int level = 0; level < top_; ++level) {
      const size_t groups = (starts_[level + 1] - starts_[level]) / kFanOut;
      for (size_t group = 0; group < groups; ++group) {
        nodes_[starts_[level + 1] + group] = LowestOf(level, group);
      }
    }
  }

  uint32_t lowest() const { return nodes_.back(); }

  size_t LeftmostLowest() const {
    size_t position = 0;
    for (int level = top_ - 1; level >= 0; --level) {
      position *= kFanOut;
      while (nodes_[starts_[level] + position] != lowest()) ++position;
    }
    return position;
  }

  void Set(size_t position, uint32_t rank) {
    for (int level = 0;
         std::exchange(nodes_[starts_[level] + position], rank) != rank && level < top_; ++level) {
      position /= kFanOut;
      rank = LowestOf(level, position);
    }
  }

 private:
  static constexpr size_t kFanOut = 8;

  uint32_t LowestOf(int level, size_t group) const {
    const uint32_t* ranks = &nodes_[starts_[level] + group * kFanOut];
    uint32_t lowest = UINT32_MAX;
    for (size_t i = 0; i < kFanOut; ++i) lowest = std::min(lowest, ranks[i]);
    return lowest;
  }

  std::vector<uint32_t>& nodes_;
  std::array<uint32_t, 12> starts_{};  // of each level in nodes_: enough for 2^31 ranks
  int top_ = 0;
};

}  // namespace

StatusOr<Merges> Merges::FromJson(const Json& list, const Vocabulary& vocabulary) {
  MOE_REQUIRE(list.is_array(), "'merges' must be an array, found ", list.type_name());
  Merges merges;
  merges.edges_.resize(vocabulary.id_bound());
  for (int32_t id = 0; id < vocabulary.id_bound(); ++id) {
    const std::string_view token = vocabulary.Spelling(id);
    if (token.empty()) continue;
    merges.edges_[id] = {FirstCharacter(token).code * 0x9E3779B1U,
                         LastCharacter(token).code * 0x85EBCA6BU};
  }

  merges.joinable_.resize(1 << kSeamBits);
  merges.ranks_.Reserve(list.size());
  std::string joined;
  for (const Json& merge : list) {
    const uint32_t rank = merges.results_.size();
    if (merge.is_string() && merge.get_ref<const std::string&>().starts_with("#version")) continue;
    const auto pair = ReadPair(merge);
    MOE_REQUIRE(pair && !pair->first.empty() && !pair->second.empty(), "merge ", rank,
                " must be two tokens");
    const auto left = vocabulary.Find(pair->first);
    const auto right = vocabulary.Find(pair->second);
    const auto result = vocabulary.Find(joined.assign(pair->first).append(pair->second));
    MOE_REQUIRE(left && right && result, "merge ", rank, " needs the token ",
                Quoted(!left ? pair->first : (!right ? pair->second : joined)),
                ", which the vocabulary lacks");
    merges.ranks_.Set(Key(*left, *right), static_cast<int32_t>(rank));
    merges.results_.push_back(*result);
    merges.joinable_[merges.Seam(*left, *right)] = true;
  }
  return merges;
}

uint32_t Merges::Rank(int32_t left, int32_t right) const {
  const std::optional<int32_t> rank = ranks_.Find(Key(left, right));
  return rank ? *rank : kNoRank;
}

size_t Merges::Seam(int32_t left, int32_t right) const {
  return (edges_[left].last + edges_[right].first) >> (32 - kSeamBits);
}

void Merges::Apply(std::span<const int32_t> symbols, Scratch& scratch,
                   std::vector<int32_t>& ids) const {
  size_t begin = 0;
  for (size_t end = 1; end <= symbols.size(); ++end) {
    if (end < symbols.size() && joinable_[Seam(symbols[end - 1], symbols[end])]) continue;
    MergeRun(symbols.subspan(begin, end - begin), scratch, ids);
    begin = end;
  }
}

void Merges::MergeRun(std::span<const int32_t> symbols, Scratch& scratch,
                      std::vector<int32_t>& ids) const {
  const int32_t size = symbols.size();
  if (size == 1) return ids.push_back(symbols[0]);

  // A pair's rank is kept at its left symbol.
  std::vector<Scratch::Link>& list = scratch.list;
  list.resize(size);
  for (int32_t i = 0; i < size; ++i) list[i] = {symbols[i], i - 1, i + 1};
  const auto rank_at = [&](int32_t i) {
    return list[i].next < size ? Rank(list[i].id, list[list[i].next].id) : kNoRank;
  };

  for (Tournament pairs(scratch.ranks, size, rank_at); pairs.lowest() != kNoRank;) {
    const int32_t left = pairs.LeftmostLowest();
    Scratch::Link& merged = list[left];
    const int32_t right = std::exchange(merged.next, list[merged.next].next);
    merged.id = results_[pairs.lowest()];
    if (merged.next < size) list[merged.next].previous = left;
    pairs.Set(right, kNoRank);
    if (merged.previous >= 0) pairs.Set(merged.previous, rank_at(merged.previous));
    pairs.Set(left, rank_at(left));
  }
  for (int32_t i = 0; i < size; i = list[i].next) ids.push_back(list[i].id);
}

}  // namespace moe::text
