#include "cli/data/source.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

#include "cli/data/foreign_formats.h"

namespace moe::cli {
namespace {

constexpr int64_t kDefaultRowLength = 512;
constexpr int64_t kByteValues = 256;
constexpr int64_t kSniffedBytes = 1 << 16;

std::string LowerCaseEnding(const std::string& path) {
  std::string ending = std::filesystem::path(path).extension();
  for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return ending;
}

// An object on the first line, or the start of one that is too long to see whole.
bool LooksLikeJsonLines(std::string_view head) {
  head.remove_prefix(std::min(head.size(), head.find_first_not_of(" \t\r\n")));
  const std::string_view line = head.substr(0, head.find('\n'));
  return line.starts_with("{\"") || (line.starts_with('{') && nlohmann::json::accept(line));
}

}  // namespace

std::unique_ptr<Source> OpenSource(const SourceOptions& options) {
  const DataFile& file = options.file;
  const std::string ending = LowerCaseEnding(file.path());
  const std::string head = file.Read(TextStart(file), kSniffedBytes);
  // A safetensors file begins with the length of its JSON, in eight bytes.
  const bool tensors = head.find(std::string_view("\0\0\0{", 4)) == 5;
  if (tensors || ending == ".safetensors") return OpenIds(options);
  RefuseForeignFormat(file.path(), head);
  if (const size_t nul = head.find('\0'); nul != std::string::npos) {
    throw file.FailureAt(TextStart(file) + static_cast<int64_t>(nul),
                         "found a NUL byte, expected UTF-8 text, JSON Lines or safetensors");
  }
  const bool named_json = ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
  if (named_json || (ending != ".txt" && LooksLikeJsonLines(head))) return OpenJsonLines(options);
  return OpenText(options);
}

int64_t RowLength(const SourceOptions& options) {
  if (options.length > 0) return options.length;
  return std::min(kDefaultRowLength, options.checkpoint.info().context_length);
}

void RequireTokenizer(const Result<Tokenizer>& tokenizer, int64_t vocabulary) {
  if (tokenizer) return;
  if (tokenizer.error().code() != MOE_NOT_FOUND || vocabulary >= kByteValues)
    throw tokenizer.error();
  throw Failure(tokenizer.error().message(),
                ", and reading text as bytes takes a vocab_size of at least ", kByteValues,
                ", not ", vocabulary, "; raise it, add a tokenizer, or train on input_ids");
}

int64_t TextStart(const DataFile& file) { return file.Read(0, 3) == "\xEF\xBB\xBF" ? 3 : 0; }

int32_t CheckedId(int64_t id, int64_t vocabulary, bool label) {
  if ((id >= 0 && id < vocabulary) || (label && id == kIgnore)) return static_cast<int32_t>(id);
  throw Failure("found the ", label ? "label " : "id ", id, ", expected 0 to ", vocabulary - 1,
                label ? " or -100" : "", " for this model");
}

Document DocumentOfIds(std::span<const int64_t> ids, std::span<const int64_t> labels,
                       std::span<const int64_t> mask, int64_t vocabulary) {
  Document document = {.whole = true};
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!mask.empty() && mask[i] == 0) continue;
    document.ids.push_back(CheckedId(ids[i], vocabulary, /*label=*/false));
    document.labels.push_back(CheckedId(labels[i], vocabulary, /*label=*/true));
  }
  return document;
}

}  // namespace moe::cli
