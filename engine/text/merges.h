#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/text/fields.h"
#include "engine/text/index_table.h"
#include "engine/text/vocabulary.h"
#include "ops/base/status.h"

namespace moe::text {

// The ranked rules of BPE: of all neighbouring tokens, the pair of lowest rank merges first, and of
// equal pairs the leftmost.
class Merges {
 public:
  // One thread's working memory.
  struct Scratch {
    struct Link {
      int32_t id, previous, next;
    };
    std::vector<Link> list;
    std::vector<uint32_t> ranks;
  };

  static StatusOr<Merges> FromJson(const Json& list, const Vocabulary& vocabulary);

  // Appends to `ids` what `symbols` merge into, in n log n time.
  void Apply(std::span<const int32_t> symbols, Scratch& scratch, std::vector<int32_t>& ids) const;

 private:
  static constexpr uint32_t kNoRank = UINT32_MAX;
  static constexpr int kSeamBits = 20;

  // Hashes of a token's first and last character.
  struct Edges {
    uint32_t first, last;
  };

  static uint64_t Key(int32_t left, int32_t right) { return uint64_t{1} * left << 32 | right; }
  uint32_t Rank(int32_t left, int32_t right) const;
  size_t Seam(int32_t left, int32_t right) const;
  void MergeRun(std::span<const int32_t> symbols, Scratch& scratch,
                std::vector<int32_t>& ids) const;

  IndexTable<uint64_t> ranks_;
  std::vector<int32_t> results_;  // by rank
  std::vector<Edges> edges_;      // by id
  // Set for each two characters that some merge brings together. A word can be cut between any
  // others, which turns the one giant word of a SentencePiece-style text into many small ones.
  std::vector<bool> joinable_;
};

}  // namespace moe::text
