#include "engine/text/added_tokens.h"

#include <algorithm>
#include <utility>

#include "engine/text/bounds.h"
#include "engine/text/unicode.h"
#include "engine/text/utf8.h"
#include "serialization/json_value.h"

namespace moe::text {
namespace {

StatusOr<AddedToken> ReadToken(const Json& fields, const Normalizer& normalizer) {
  AddedToken token{};
  MOE_ASSIGN_OR_RETURN(token.id, ReadIndex(Field(fields, "id")));
  MOE_ASSIGN_OR_RETURN(token.content, TextField(fields, "content"));
  MOE_ASSIGN_OR_RETURN(token.special, FlagField(fields, "special", false));
  MOE_ASSIGN_OR_RETURN(token.normalized, FlagField(fields, "normalized", !token.special));
  MOE_ASSIGN_OR_RETURN(token.single_word, FlagField(fields, "single_word", false));
  MOE_ASSIGN_OR_RETURN(token.lstrip, FlagField(fields, "lstrip", false));
  MOE_ASSIGN_OR_RETURN(token.rstrip, FlagField(fields, "rstrip", false));
  token.spelling = token.normalized ? normalizer.Apply(token.content) : token.content;
  MOE_REQUIRE(token.spelling.size() <= kMaxAddedTokenBytes, Quoted(token.content),
              " is longer than ", kMaxAddedTokenBytes, " bytes");
  return token;
}

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordCharacter(LastCharacter(before).code)) ||
         (!after.empty() && IsWordCharacter(FirstCharacter(after).code));
}

size_t SkipSpace(std::string_view text, size_t at) {
  while (at < text.size() && IsSpace(FirstCharacter(text.substr(at)).code)) {
    at += FirstCharacter(text.substr(at)).size;
  }
  return at;
}

size_t SkipSpaceBack(std::string_view text, size_t at, size_t floor) {
  while (at > floor && IsSpace(LastCharacter(text.substr(0, at)).code)) {
    at -= LastCharacter(text.substr(0, at)).size;
  }
  return at;
}

}  // namespace

void AddedTokens::Trie::Insert(std::string_view key, int32_t value) {
  if (key.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(key[0]));
  uint64_t node = 0;
  for (const uint8_t byte : key) {
    const uint64_t edge = node * 256 + byte;
    node = edges_.Find(edge).value_or(values_.size());
    if (node < values_.size()) continue;
    edges_.Set(edge, static_cast<int32_t>(node));
    values_.push_back(-1);
  }
  if (values_[node] < 0) values_[node] = value;
}

int32_t AddedTokens::Trie::LongestPrefix(std::string_view text) const {
  int32_t longest = -1;
  uint64_t node = 0;
  for (const uint8_t byte : text) {
    const std::optional<int32_t> next = edges_.Find(node * 256 + byte);
    if (!next) break;
    node = *next;
    if (values_[node] >= 0) longest = values_[node];
  }
  return longest;
}

StatusOr<AddedTokens> AddedTokens::FromJson(const Json& list, const Vocabulary& vocabulary,
                                            const Normalizer& normalizer) {
  MOE_REQUIRE(list.is_array() || list.is_null(), "must be an array, found ", list.type_name());
  MOE_REQUIRE(list.size() <= kMaxAddedTokens, "there are more than ", kMaxAddedTokens);
  AddedTokens added;
  // The library pays no heed to the ids in the file: new tokens follow the vocabulary, in order.
  int32_t next_id = vocabulary.count();
  for (const Json& fields : list) {
    MOE_ASSIGN_OR_RETURN(AddedToken token, ReadToken(fields, normalizer));
    if (token.content.empty()) continue;
    const auto [entry, is_new] = added.by_content_.try_emplace(token.content, added.tokens_.size());
    if (!is_new) {
      AddedToken& earlier = added.tokens_[entry->second];
      token.id = earlier.id;
      earlier = std::move(token);
      continue;
    }
    const std::optional<int32_t> known = vocabulary.Find(token.content);
    token.id = known ? *known : next_id++;
    MOE_REQUIRE(known || vocabulary.Spelling(token.id).empty(), Quoted(token.content), " and ",
                Quoted(vocabulary.Spelling(token.id)), " share the id ", token.id);
    added.tokens_.push_back(std::move(token));
  }
  for (size_t index = 0; index < added.tokens_.size(); ++index) {
    const AddedToken& token = added.tokens_[index];
    added.by_id_.Set(token.id, static_cast<int32_t>(index));
    added.id_bound_ = std::max(added.id_bound_, token.id + 1);
    (token.normalized ? added.normalized_ : added.raw_).Insert(token.spelling, index);
  }
  return added;
}

const AddedToken* AddedTokens::WithContent(std::string_view content) const {
  const auto found = by_content_.find(content);
  return found == by_content_.end() ? nullptr : &tokens_[found->second];
}

const AddedToken* AddedTokens::WithId(int32_t id) const {
  const std::optional<int32_t> index = by_id_.Find(id);
  return index ? &tokens_[*index] : nullptr;
}

std::vector<AddedTokens::Match> AddedTokens::FindAll(std::string_view text, bool normalized,
                                                     Filter admits) const {
  const Trie& trie = normalized ? normalized_ : raw_;
  std::vector<Match> matches;
  size_t space_end = 0;  // kept, so that a run of white space is walked only once
  for (size_t at = 0; at < text.size();) {
    const int32_t index = trie.MayStartWith(text[at]) ? trie.LongestPrefix(text.substr(at)) : -1;
    if (index < 0) {
      ++at;
      continue;
    }
    const AddedToken& token = tokens_[index];
    Match match = {at, at + token.spelling.size(), token.id};
    // The search goes on from here even after rstrip, so the next match may overlap this one.
    at = match.end;
    if (!admits(token, match.begin, match.end)) continue;
    if (token.single_word && TouchesWord(text.substr(0, match.begin), text.substr(at))) continue;
    if (token.lstrip) {
      const size_t floor = matches.empty() ? 0 : matches.back().end;
      match.begin = std::max(floor, SkipSpaceBack(text, match.begin, floor));
    }
    if (token.rstrip) match.end = space_end = SkipSpace(text, std::max(at, space_end));
    if (match.begin < match.end) matches.push_back(match);
  }
  return matches;
}

}  // namespace moe::text
