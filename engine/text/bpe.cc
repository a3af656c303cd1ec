#include "engine/text/bpe.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/utf8.h"
#include "serialization/json_value.h"

namespace moe::text {
namespace {

Status CheckPlainBpe(const Json& model) {
  MOE_REQUIRE(model.is_object(), "must be an object, found ", model.type_name());
  // The oldest files give no type.
  MOE_ASSIGN_OR_RETURN(const auto type, TextField(model, "type", "BPE"));
  if (type != "BPE") return Unsupported(Quoted(type), " is not supported (only BPE is)");
  if (const Json& dropout = Field(model, "dropout"); !dropout.is_null() && dropout != 0) {
    return Unsupported("'dropout' is not supported");
  }
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    MOE_ASSIGN_OR_RETURN(const auto affix, TextField(model, key, ""));
    if (!affix.empty()) return Unsupported("'", key, "' is not supported");
  }
  return OkStatus();
}

}  // namespace

StatusOr<Bpe> Bpe::FromJson(const Json& model, bool byte_level) {
  MOE_RETURN_IF_ERROR(CheckPlainBpe(model));
  Bpe bpe;
  bpe.byte_level_ = byte_level;
  MOE_ASSIGN_OR_RETURN(bpe.fuse_unknown_, FlagField(model, "fuse_unk", false));
  MOE_ASSIGN_OR_RETURN(bpe.ignore_merges_, FlagField(model, "ignore_merges", false));
  MOE_ASSIGN_OR_RETURN(const bool fallback, FlagField(model, "byte_fallback", false));
  if (fallback && byte_level) return Unsupported("'byte_fallback' with ByteLevel is not supported");
  MOE_ASSIGN_OR_RETURN(bpe.vocabulary_, Vocabulary::FromJson(Field(model, "vocab")));
  MOE_ASSIGN_OR_RETURN(bpe.merges_, Merges::FromJson(Field(model, "merges"), bpe.vocabulary_));

  for (int byte = 0; byte < 256; ++byte) {
    const std::string alone(1, static_cast<char>(byte));
    bpe.single_bytes_[byte] = bpe.vocabulary_.Find(byte_level ? ToByteAlphabet(alone) : alone);
    if (fallback)
      bpe.fallback_bytes_[byte] = bpe.vocabulary_.Find(absl::StrFormat("<0x%02X>", byte));
  }

  MOE_ASSIGN_OR_RETURN(const auto unknown, TextField(model, "unk_token", ""));
  if (unknown.empty()) return bpe;
  bpe.unknown_ = bpe.vocabulary_.Find(unknown);
  const auto is_known = [](std::optional<int32_t> id) { return id.has_value(); };
  const bool needed =
      !std::ranges::all_of(byte_level ? bpe.single_bytes_ : bpe.fallback_bytes_, is_known);
  MOE_REQUIRE(bpe.unknown_ || !needed, "the vocabulary lacks the unk_token ", Quoted(unknown));
  return bpe;
}

void Bpe::Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (ignore_merges_) {
    const auto id = byte_level_ ? vocabulary_.Find(ToByteAlphabet(word)) : vocabulary_.Find(word);
    if (id) return ids.push_back(*id);
  }
  ToSymbols(word, scratch.symbols);
  merges_.Apply(scratch.symbols, scratch.merges, ids);
}

void Bpe::ToSymbols(std::string_view word, std::vector<int32_t>& symbols) const {
  const auto has_fallback = [&](uint8_t byte) { return fallback_bytes_[byte].has_value(); };
  symbols.clear();
  // As in the library, an unknown character waits for the next known one, past any fallback bytes,
  // and is dropped where there is no unk_token.
  bool unknown_waits = false;
  while (!word.empty()) {
    const std::string_view unit = word.substr(0, byte_level_ ? 1 : FirstCharacter(word).size);
    word.remove_prefix(unit.size());
    const auto id =
        unit.size() == 1 ? single_bytes_[static_cast<uint8_t>(unit[0])] : vocabulary_.Find(unit);
    if (id) {
      if (unknown_waits) symbols.push_back(*unknown_);
      unknown_waits = false;
      symbols.push_back(*id);
    } else if (std::ranges::all_of(unit, has_fallback)) {
      for (const uint8_t byte : unit) symbols.push_back(*fallback_bytes_[byte]);
    } else if (unknown_) {
      if (unknown_waits && !fuse_unknown_) symbols.push_back(*unknown_);
      unknown_waits = true;
    }
  }
  if (unknown_waits) symbols.push_back(*unknown_);
}

}  // namespace moe::text
