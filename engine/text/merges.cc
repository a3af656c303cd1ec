#include "engine/text/merges.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/text/utf8.h"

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

// The lowest of a row of ranks, as a binary tree in an array: node i holds the lower of nodes 2i
// and 2i + 1, and the row is the second half. Unlike a heap it keeps no stale entries, and merges
// that lie close together touch the same memory.
class Tournament {
 public:
  template <typename RankAt>
  Tournament(std::vector<uint32_t>& nodes, size_t size, RankAt rank_at)
      : nodes_(nodes), leaves_(std::bit_ceil(size)) {
    nodes_.assign(2 * leaves_, UINT32_MAX);
    for (size_t i = 0; i < size; ++i) nodes_[leaves_ + i] = rank_at(i);
    for (size_t i = leaves_ - 1; i > 0; --i) nodes_[i] = std::min(nodes_[2 * i], nodes_[2 * i + 1]);
  }

  uint32_t lowest() const { return nodes_[1]; }

  size_t LeftmostLowest() const {
    size_t node = 1;
    while (node < leaves_) node = 2 * node + (nodes_[2 * node] != lowest() ? 1 : 0);
    return node - leaves_;
  }

  void Set(size_t position, uint32_t rank) {
    for (size_t node = leaves_ + position; node > 0 && nodes_[node] != rank; node /= 2) {
      nodes_[node] = rank;
      rank = std::min(rank, nodes_[node ^ 1]);
    }
  }

 private:
  std::vector<uint32_t>& nodes_;
  size_t leaves_;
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
  merges.ranks_.reserve(list.size());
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
    merges.ranks_[Key(*left, *right)] = rank;
    merges.results_.push_back(*result);
    merges.joinable_[merges.Seam(*left, *right)] = true;
  }
  return merges;
}

uint32_t Merges::Rank(int32_t left, int32_t right) const {
  const auto found = ranks_.find(Key(left, right));
  return found == ranks_.end() ? kNoRank : found->second;
}

size_t Merges::Seam(int32_t left, int32_t right) const {
  return (edges_[left].last + edges_[right].first) >> (32 - kSeamBits);
}

void Merges::Apply(std::span<int32_t> symbols, Scratch& scratch, std::vector<int32_t>& ids) const {
  size_t begin = 0;
  for (size_t end = 1; end <= symbols.size(); ++end) {
    if (end < symbols.size() && joinable_[Seam(symbols[end - 1], symbols[end])]) continue;
    MergeRun(symbols.subspan(begin, end - begin), scratch, ids);
    begin = end;
  }
}

void Merges::MergeRun(std::span<int32_t> symbols, Scratch& scratch,
                      std::vector<int32_t>& ids) const {
  const int32_t size = symbols.size();
  if (size == 1) return ids.push_back(symbols[0]);

  // The live symbols form a linked list, and a pair's rank is kept at its left one.
  auto& [previous, next, ranks] = scratch;
  previous.resize(size);
  next.resize(size);
  for (int32_t i = 0; i < size; ++i) {
    previous[i] = i - 1;
    next[i] = i + 1;
  }
  const auto rank_at = [&](int32_t i) {
    return scratch.next[i] < size ? Rank(symbols[i], symbols[scratch.next[i]]) : kNoRank;
  };

  for (Tournament pairs(ranks, size, rank_at); pairs.lowest() != kNoRank;) {
    const int32_t left = pairs.LeftmostLowest();
    const int32_t right = next[left];
    symbols[left] = results_[pairs.lowest()];
    next[left] = next[right];
    if (next[left] < size) previous[next[left]] = left;
    pairs.Set(right, kNoRank);
    pairs.Set(left, rank_at(left));
    if (previous[left] >= 0) pairs.Set(previous[left], rank_at(previous[left]));
  }
  for (int32_t i = 0; i < size; i = next[i]) ids.push_back(symbols[i]);
}

}  // namespace moe::text
