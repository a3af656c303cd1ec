#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/text/fields.h"
#include "engine/text/index_table.h"
#include "engine/text/normalizer.h"
#include "engine/text/vocabulary.h"
#include "ops/base/status.h"

namespace moe::text {

// A token that is found in the text whole, before any cutting into words.
struct AddedToken {
  int32_t id;
  std::string content;
  std::string spelling;  // what is looked for and decoded: `content`, normalized if so flagged
  bool special;
  bool normalized;
  bool single_word;     // is not found where it touches a word character
  bool lstrip, rstrip;  // takes the white space on that side with it
};

class AddedTokens {
 public:
  struct Match {
    size_t begin, end;
    int32_t id;
  };
  using Filter = absl::FunctionRef<bool(const AddedToken& token, size_t begin, size_t end)>;

  static StatusOr<AddedTokens> FromJson(const Json& list, const Vocabulary& vocabulary,
                                        const Normalizer& normalizer);

  // Null where there is none.
  const AddedToken* WithContent(std::string_view content) const;
  const AddedToken* WithId(int32_t id) const;

  int32_t id_bound() const { return id_bound_; }

  // The leftmost, longest matches of the tokens that have this `normalized` flag. A match that
  // `admits` turns down stays text, all of it.
  std::vector<Match> FindAll(std::string_view text, bool normalized, Filter admits) const;

 private:
  class Trie {
   public:
    void Insert(std::string_view key, int32_t value);
    // The value of the longest key that `text` starts with, or -1.
    int32_t LongestPrefix(std::string_view text) const;
    bool MayStartWith(uint8_t byte) const { return first_bytes_[byte]; }

   private:
    std::bitset<256> first_bytes_;
    IndexTable<uint64_t> edges_;          // node * 256 + byte, to a node
    std::vector<int32_t> values_ = {-1};  // by node
  };

  std::vector<AddedToken> tokens_;
  // All four give positions in tokens_.
  std::map<std::string, int32_t, std::less<>> by_content_;
  IndexTable<int32_t> by_id_;
  Trie raw_, normalized_;
  int32_t id_bound_ = 0;
};

}  // namespace moe::text
