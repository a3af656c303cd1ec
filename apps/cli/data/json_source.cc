// JSON Lines: a document a line. A block holds the lines that begin in it.

#include <algorithm>
#include <string>
#include <utility>

#include "cli/data/records.h"
#include "cli/data/shuffle.h"
#include "cli/data/source.h"

namespace moe::cli {
namespace {

constexpr int64_t kMaxLineBytes = 32 << 20;

class JsonSource : public Source {
 public:
  explicit JsonSource(const SourceOptions& options)
      : file_(options.file),
        records_(options.checkpoint),
        length_(RowLength(options)),
        block_bytes_(std::clamp<int64_t>(2 * length_, 4 << 10, 128 << 10)),
        warns_(options.warns) {
    // An array that spans lines would otherwise fail at whichever line is read first.
    const std::string head = file_.Read(TextStart(file_), block_bytes_);
    const size_t first = head.find_first_not_of(" \t\r\n");
    if (first == std::string::npos || head[first] != '[') return;
    throw file_.FailureAt(
        TextStart(file_) + static_cast<int64_t>(first),
        "found an array, expected an object on each line; `jq -c '.[]'` converts it");
  }

  Layout layout() const override {
    return {length_, (file_.size() + block_bytes_ - 1) / block_bytes_, 256};
  }

  std::vector<Row> Read(std::span<const int64_t> blocks, std::optional<uint64_t> key) override {
    std::vector<Document> documents;
    for (const int64_t block : blocks) ReadBlock(block, documents);
    if (key) Shuffle(*key, documents);
    return PackRows(documents, length_);
  }

 private:
  void ReadBlock(int64_t block, std::vector<Document>& documents) {
    const int64_t end = std::min((block + 1) * block_bytes_, file_.size());
    const int64_t origin = block == 0 ? TextStart(file_) : block * block_bytes_ - 1;
    std::string bytes = file_.Read(origin, end - origin);
    size_t start = 0;
    if (block > 0) start = std::min(bytes.find('\n'), bytes.size()) + 1;
    while (origin + static_cast<int64_t>(start) < end) {
      const size_t stop = FinishLine(origin, start, bytes);
      ReadLine(std::string_view(bytes).substr(start, stop - start),
               origin + static_cast<int64_t>(start), documents);
      start = stop + 1;
    }
  }

  // Reads on until the line at `start` is whole, and returns its end.
  size_t FinishLine(int64_t origin, size_t start, std::string& bytes) const {
    for (size_t searched = start;;) {
      const size_t stop = std::min(bytes.find('\n', searched), bytes.size());
      if (stop - start > kMaxLineBytes) {
        throw file_.FailureAt(origin + static_cast<int64_t>(start),
                              Cat("the line is longer than ", Bytes(kMaxLineBytes)));
      }
      if (stop < bytes.size() || origin + std::ssize(bytes) == file_.size()) return stop;
      searched = bytes.size();
      bytes += file_.Read(origin + std::ssize(bytes), block_bytes_);
    }
  }

  void ReadLine(std::string_view line, int64_t offset, std::vector<Document>& documents) {
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) return;
    try {
      documents.push_back(records_.Read(line));
    } catch (const std::runtime_error& error) {
      throw file_.FailureAt(offset, error.what());
    }
    const Document& document = documents.back();
    if (!document.whole || std::ssize(document.ids) <= length_) return;
    if (!std::exchange(warns_, false)) return;
    Complain("warning: ", file_.path(), " has a line of ", document.ids.size(),
             " tokens; those longer than --length ", length_,
             " are cut, and a piece does not see the ones before it");
  }

  const DataFile& file_;
  RecordReader records_;
  int64_t length_;
  int64_t block_bytes_;
  bool warns_;
};

}  // namespace

std::unique_ptr<Source> OpenJsonLines(const SourceOptions& options) {
  return std::make_unique<JsonSource>(options);
}

}  // namespace moe::cli
