#include "engine/text/jinja/tags.h"

#include <algorithm>
#include <string>

#include "engine/text/unicode.h"

namespace moe::text::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

size_t FindOpening(std::string_view source, size_t at) {
  while ((at = source.find('{', at)) != kNone) {
    if (source.substr(++at, 1).find_first_of("{%#") != kNone) return at - 1;
  }
  return source.size();
}

// Skips strings and dictionaries, which may hold the closing pair.
size_t FindClosing(std::string_view source, size_t at, char kind) {
  if (kind == '#') return source.find("#}", at);
  char quote = 0;
  for (int braces = 0; at < source.size(); ++at) {
    const char c = source[at];
    if (quote != 0) {
      if (c == '\\') ++at;
      if (c == quote) quote = 0;
    } else if (braces == 0 && source.substr(at, 2) == (kind == '{' ? "}}" : "%}")) {
      return at;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else {
      braces += (c == '{') - (c == '}');
    }
  }
  return kNone;
}

// Drops the indentation of a statement that is the first thing on its line.
std::string_view Unindent(std::string_view text, bool starts_line) {
  const size_t line = text.rfind('\n') + 1;
  const bool indents = (line > 0 || starts_line) && TrimEnd(text.substr(line)).empty();
  return indents ? text.substr(0, line) : text;
}

Tag Statement(std::string_view body) {
  body = TrimStart(body);
  const size_t end = std::min(body.find_first_not_of("abcdefghijklmnopqrstuvwxyz"), body.size());
  return {body.substr(0, end), body.substr(end)};
}

Status LinkBlocks(std::vector<Tag>& tags) {
  struct Block {
    std::string_view keyword;
    size_t branch;
  };
  std::vector<Block> open;
  for (size_t index = 0; index < tags.size(); ++index) {
    const std::string_view keyword = tags[index].keyword;
    const bool is_branch = keyword == "elif" || keyword == "else";
    const bool is_block_set = keyword == "set" && tags[index].body.find('=') == kNone;
    if (is_branch || keyword.starts_with("end")) {
      if (open.empty() || (!is_branch && keyword.substr(3) != open.back().keyword)) {
        return Unsupported(Quoted(keyword), " is out of place");
      }
      tags[open.back().branch].next = index;
      open.back().branch = index;
      if (!is_branch) open.pop_back();
    } else if (keyword == "if" || keyword == "for" || keyword == "macro" ||
               keyword == "generation" || is_block_set) {
      if (open.size() == kMaxNesting) return Unsupported("its blocks nest too deeply");
      open.push_back({keyword, index});
    }
  }
  return open.empty() ? OkStatus() : Unsupported(Quoted(open.back().keyword), " has no end");
}

}  // namespace

StatusOr<std::vector<Tag>> SplitTags(std::string_view source) {
  if (source.ends_with('\n')) source.remove_suffix(1);
  std::vector<Tag> tags;
  for (size_t at = 0; at < source.size();) {
    const size_t opening = FindOpening(source, at);
    std::string_view text = source.substr(at, opening - at);
    if (opening == source.size()) {
      tags.push_back({"text", text});
      break;
    }
    const char kind = source[opening + 1];
    const size_t closing = FindClosing(source, opening + 2, kind);
    if (closing == kNone) return Unsupported("the tag at byte ", opening, " is not closed");
    std::string_view body = source.substr(opening + 2, closing - opening - 2);

    // At either end of a tag, '-' strips all white space and '+' keeps it.
    if (body.starts_with('-')) {
      text = TrimEnd(text);
    } else if (kind != '{' && !body.starts_with('+')) {
      text = Unindent(text, at == 0 || source[at - 1] == '\n');
    }
    if (body.starts_with('-') || body.starts_with('+')) body.remove_prefix(1);
    at = closing + 2;
    if (body.ends_with('-')) {
      at = source.size() - TrimStart(source.substr(at)).size();
    } else if (kind != '{' && !body.ends_with('+') && source.substr(at).starts_with('\n')) {
      ++at;
    }
    if (body.ends_with('-') || body.ends_with('+')) body.remove_suffix(1);

    if (!text.empty()) tags.push_back({"text", text});
    if (kind != '#') tags.push_back(kind == '{' ? Tag{"print", body} : Statement(body));
  }
  MOE_RETURN_IF_ERROR(LinkBlocks(tags));
  return tags;
}

}  // namespace moe::text::jinja
