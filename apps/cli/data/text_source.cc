// Plain text: one long document, which is cut where neighbouring blocks are not read together.

#include <algorithm>
#include <string>
#include <utility>

#include "cli/data/line_ends.h"
#include "cli/data/shuffle.h"
#include "cli/data/source.h"

namespace moe::cli {
namespace {

// Moves the first `count` ids to the end, so that each epoch cuts its rows at other places.
void MoveOpeningToEnd(std::vector<Document>& documents, int64_t count) {
  Tokens& ids = documents.front().ids;
  Tokens opening(ids.begin(), ids.begin() + count);
  ids.erase(ids.begin(), ids.begin() + count);
  documents.push_back({std::move(opening)});
}

Tokenizer TokenizerOfText(const Checkpoint& checkpoint) {
  Result<Tokenizer> tokenizer = Tokenizer::Create(checkpoint);
  RequireTokenizer(tokenizer, checkpoint.info().vocabulary);
  return std::move(tokenizer).value();
}

class TextSource : public Source {
 public:
  explicit TextSource(const SourceOptions& options)
      : file_(options.file),
        tokenizer_(TokenizerOfText(options.checkpoint)),
        vocabulary_(options.checkpoint.info().vocabulary),
        length_(RowLength(options)),
        // About eight rows, while a window stays below what the tokenizer takes at once.
        block_bytes_(std::clamp<int64_t>(32 * length_, 16 << 10, 512 << 10)) {}

  Layout layout() const override {
    return {length_, (file_.size() + block_bytes_ - 1) / block_bytes_, 64};
  }

  std::vector<Row> Read(std::span<const int64_t> blocks, std::optional<uint64_t> key) override {
    std::vector<Document> documents;
    for (size_t first = 0, last = 0; first < blocks.size(); first = ++last) {
      while (last + 1 < blocks.size() && blocks[last + 1] == blocks[last] + 1) ++last;
      documents.push_back({Encode(StartOf(blocks[first]), StartOf(blocks[last] + 1))});
    }
    if (key && std::ssize(documents.front().ids) > length_) {
      MoveOpeningToEnd(documents, static_cast<int64_t>(Mix(*key, 0) % length_));
    }
    for (Document& document : documents) document.labels = document.ids;
    return PackRows(documents, length_);
  }

 private:
  // A block begins with the next line if one is near, or else with a word, or a character.
  int64_t StartOf(int64_t block) const {
    constexpr int64_t kNear = 4096;
    if (block == 0) return TextStart(file_);
    const int64_t offset = std::min(block * block_bytes_, file_.size());
    const std::string ahead = file_.Read(offset, kNear);
    const auto within_character = [](char c) { return (c & 0xC0) == 0x80; };
    size_t skipped = std::ranges::find_if_not(ahead, within_character) - ahead.begin();
    if (const size_t space = ahead.find(' '); space != std::string::npos) skipped = space;
    if (const size_t line = ahead.find('\n'); line != std::string::npos) skipped = line + 1;
    return offset + static_cast<int64_t>(skipped);
  }

  Tokens Encode(int64_t begin, int64_t end) const {
    const std::string text = file_.Read(begin, end - begin);
    try {
      return EncodeChecked(WithUnixLineEnds(text), /*opens=*/begin == TextStart(file_));
    } catch (const std::runtime_error& error) {
      BlameLine(text, begin);
      throw file_.FailureAt(begin, error.what());
    }
  }

  Tokens EncodeChecked(std::string_view text, bool opens) const {
    Tokens ids = tokenizer_.Encode(text, {.add_special = opens}).value();
    for (const int32_t id : ids) CheckedId(id, vocabulary_, /*label=*/false);
    return ids;
  }

  // Throws for the first line that fails alone.
  void BlameLine(std::string_view text, int64_t offset) const {
    while (!text.empty()) {
      const size_t bytes = std::min(text.find('\n'), text.size() - 1) + 1;
      try {
        EncodeChecked(text.substr(0, bytes), /*opens=*/false);
      } catch (const std::runtime_error& error) {
        throw file_.FailureAt(offset, error.what());
      }
      text.remove_prefix(bytes);
      offset += static_cast<int64_t>(bytes);
    }
  }

  const DataFile& file_;
  Tokenizer tokenizer_;
  int64_t vocabulary_;
  int64_t length_;
  int64_t block_bytes_;
};

}  // namespace

std::unique_ptr<Source> OpenText(const SourceOptions& options) {
  return std::make_unique<TextSource>(options);
}

}  // namespace moe::cli
