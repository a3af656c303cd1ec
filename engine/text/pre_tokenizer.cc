#include "engine/text/pre_tokenizer.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace moe::text {
namespace {

// The pattern that ByteLevel implies, which is GPT-2's.
constexpr std::string_view kByteLevelWords =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits, alone in the library, knows the numerals of Unicode 17.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

}  // namespace

StatusOr<PreTokenizer> PreTokenizer::FromJson(const Json& stage) {
  MOE_ASSIGN_OR_RETURN(const auto components, Components(stage, "pretokenizers"));
  PreTokenizer result;
  for (const auto& [type, fields] : components) {
    if (result.byte_level_) return Unsupported(Quoted(type), " after ByteLevel is not supported");
    if (type == "ByteLevel") {
      MOE_RETURN_IF_ERROR(result.AddByteLevel(fields));
    } else if (type == "Digits") {
      MOE_RETURN_IF_ERROR(result.AddDigits(fields));
    } else if (type == "Metaspace") {
      MOE_RETURN_IF_ERROR(result.AddMetaspace(fields));
    } else if (type == "Split") {
      MOE_RETURN_IF_ERROR(result.AddSplit(fields));
    } else {
      return Unsupported(Quoted(type),
                         " is not supported (only ByteLevel, Digits, Metaspace and Split are)");
    }
  }
  return result;
}

Status PreTokenizer::AddByteLevel(const Json& fields) {
  MOE_ASSIGN_OR_RETURN(const bool prefix, FlagField(fields, "add_prefix_space", true));
  MOE_ASSIGN_OR_RETURN(const bool use_regex, FlagField(fields, "use_regex", true));
  byte_level_ = true;
  if (prefix) steps_.emplace_back(Mark{{" ", " "}, Metaspace::Prepend::kAlways});
  return use_regex ? Add(Pattern::Regex(kByteLevelWords), Behavior::kIsolated) : OkStatus();
}

Status PreTokenizer::AddDigits(const Json& fields) {
  MOE_ASSIGN_OR_RETURN(const bool individual, FlagField(fields, "individual_digits", false));
  return Add(Pattern::Regex(kDigit), individual ? Behavior::kIsolated : Behavior::kContiguous);
}

Status PreTokenizer::AddMetaspace(const Json& fields) {
  MOE_ASSIGN_OR_RETURN(const Metaspace metaspace, Metaspace::FromJson(fields));
  steps_.emplace_back(Mark{{" ", metaspace.mark}, metaspace.prepend});
  if (!metaspace.split) return OkStatus();
  return Add(Pattern::Literal(metaspace.mark), Behavior::kMergedWithNext);
}

Status PreTokenizer::AddSplit(const Json& fields) {
  constexpr std::array<std::string_view, 5> kBehaviors = {
      // in the order of Behavior
      "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  MOE_ASSIGN_OR_RETURN(const auto name, TextField(fields, "behavior"));
  const size_t behavior = std::ranges::find(kBehaviors, name) - kBehaviors.begin();
  if (behavior == kBehaviors.size()) {
    return Unsupported("the Split behavior ", Quoted(name), " is not supported");
  }
  MOE_ASSIGN_OR_RETURN(const bool invert, FlagField(fields, "invert", false));
  MOE_ASSIGN_OR_RETURN(const auto regex, TextField(Field(fields, "pattern"), "Regex", ""));
  MOE_ASSIGN_OR_RETURN(const auto literal, TextField(Field(fields, "pattern"), "String", ""));
  MOE_REQUIRE(regex.empty() != literal.empty(), "Split needs either a Regex or a String pattern");
  return Add(regex.empty() ? Pattern::Literal(literal) : Pattern::Regex(regex),
             static_cast<Behavior>(behavior), invert);
}

Status PreTokenizer::Add(StatusOr<Pattern> pattern, Behavior behavior, bool invert) {
  MOE_RETURN_IF_ERROR(pattern.status());
  steps_.emplace_back(Split{*std::move(pattern), behavior, invert});
  return OkStatus();
}

Status PreTokenizer::Run(size_t step, std::string_view text, bool at_start,
                         Pattern::Scratch& scratch, WordSink sink) const {
  if (text.empty()) return OkStatus();
  if (step == steps_.size()) {
    sink(text);
    return OkStatus();
  }
  if (const auto* split = std::get_if<Split>(&steps_[step])) {
    return Cut(*split, text, scratch, [&](size_t begin, size_t end) {
      return Run(step + 1, text.substr(begin, end - begin), at_start && begin == 0, scratch, sink);
    });
  }
  const auto& [spaces, prepend] = std::get<Mark>(steps_[step]);
  std::string marked = spaces.Apply(text);
  const bool wanted =
      prepend == Metaspace::Prepend::kAlways || (prepend == Metaspace::Prepend::kFirst && at_start);
  if (wanted && !marked.starts_with(spaces.to)) marked.insert(0, spaces.to);
  return Run(step + 1, marked, at_start, scratch, sink);
}

Status PreTokenizer::Cut(const Split& split, std::string_view text, Pattern::Scratch& scratch,
                         absl::FunctionRef<Status(size_t, size_t)> visit) {
  // Matches and the gaps between them arrive in order; [begin, end) waits for what may join it.
  size_t begin = 0;
  size_t end = 0;
  bool after_match = false;
  const auto flush = [&] {
    const bool removed = split.behavior == Behavior::kRemoved && after_match;
    const size_t from = std::exchange(begin, end);
    return removed ? OkStatus() : visit(from, end);
  };
  const auto extend = [&](size_t to, bool is_match) {
    const bool joins =
        (split.behavior == Behavior::kMergedWithPrevious && is_match && !after_match) ||
        (split.behavior == Behavior::kMergedWithNext && !is_match && after_match) ||
        (split.behavior == Behavior::kContiguous && is_match == after_match);
    Status status = joins ? OkStatus() : flush();
    end = to;
    after_match = is_match;
    return status;
  };
  MOE_RETURN_IF_ERROR(split.pattern.ForEachMatch(text, scratch, [&](size_t from, size_t to) {
    if (from > end) MOE_RETURN_IF_ERROR(extend(from, split.invert));
    return extend(to, !split.invert);
  }));
  if (end < text.size()) MOE_RETURN_IF_ERROR(extend(text.size(), split.invert));
  return flush();
}

}  // namespace moe::text
