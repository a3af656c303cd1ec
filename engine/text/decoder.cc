#include "engine/text/decoder.h"

#include "engine/text/utf8.h"
#include "serialization/json_value.h"

namespace moe::text {
namespace {

// How far the steps so far have taken the tokens.
enum class Phase { kTokens, kBytes, kJoined, kStripped };

Status ReadStrip(const Json& fields, Decoder& decoder) {
  MOE_ASSIGN_OR_RETURN(decoder.strip, TextField(fields, "content"));
  MOE_REQUIRE(!decoder.strip.empty() && FirstCharacter(decoder.strip).size == decoder.strip.size(),
              "'Strip' takes one character, found ", Quoted(decoder.strip));
  MOE_ASSIGN_OR_RETURN(decoder.strip_count, ReadIndex(Field(fields, "start")));
  MOE_ASSIGN_OR_RETURN(const int32_t stop, ReadIndex(Field(fields, "stop")));
  return stop == 0 ? OkStatus() : Unsupported("'Strip' is not supported at the end of the text");
}

}  // namespace

StatusOr<Decoder> Decoder::FromJson(const Json& stage) {
  MOE_ASSIGN_OR_RETURN(const auto components, Components(stage, "decoders"));
  Decoder decoder;
  if (stage.is_null()) decoder.separator = " ";
  Phase phase = Phase::kTokens;
  size_t growth = 1;
  for (const auto& [type, fields] : components) {
    if (type == "Replace" && phase == Phase::kTokens) {
      MOE_ASSIGN_OR_RETURN(const auto replacement, Replacement::FromJson(fields, growth));
      decoder.first_token.push_back(replacement);
      decoder.later_tokens.push_back(replacement);
    } else if (type == "Metaspace" && phase == Phase::kTokens) {
      MOE_ASSIGN_OR_RETURN(const auto metaspace, Metaspace::FromJson(fields));
      const bool prepends = metaspace.prepend != Metaspace::Prepend::kNever;
      decoder.first_token.push_back({metaspace.mark, prepends ? "" : " "});
      decoder.later_tokens.push_back({metaspace.mark, " "});
    } else if (type == "ByteFallback" && phase == Phase::kTokens) {
      decoder.bytes = Bytes::kFallback;
      phase = Phase::kBytes;
    } else if (type == "ByteLevel" && phase == Phase::kTokens) {
      decoder.bytes = Bytes::kAlphabet;
      phase = Phase::kJoined;
    } else if (type == "Fuse" && phase <= Phase::kJoined) {
      phase = Phase::kJoined;
    } else if (type == "Strip" && phase == Phase::kJoined) {
      MOE_RETURN_IF_ERROR(ReadStrip(fields, decoder));
      phase = Phase::kStripped;
    } else {
      return Unsupported(Quoted(type),
                         " is not supported here (only Replace or Metaspace, ByteLevel or "
                         "ByteFallback, Fuse and Strip are, in that order)");
    }
  }
  return decoder;
}

std::string Decoder::Respell(std::string_view token, bool first) const {
  std::string text(token);
  for (const Replacement& step : first ? first_token : later_tokens) text = step.Apply(text);
  return first ? text : separator + text;
}

}  // namespace moe::text
