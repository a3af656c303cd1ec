#pragma once

// A data file is a number of blocks, each of which can be read without the others. A window is a
// few blocks, from all over the file when shuffling, and is all that is ever held in memory.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cli/data/data_file.h"
#include "cli/data/rows.h"
#include "engine/engine.h"

namespace moe::cli {

class Source {
 public:
  struct Layout {
    int64_t length;  // Of a row.
    int64_t blocks;
    int64_t window_blocks;
  };

  Source() = default;
  virtual ~Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  virtual Layout layout() const = 0;
  // The rows of some blocks, which are in ascending order. `key` varies how they are packed.
  virtual std::vector<Row> Read(std::span<const int64_t> blocks, std::optional<uint64_t> key) = 0;
};

// What a source needs to know. All that it refers to must outlive the source.
struct SourceOptions {
  const DataFile& file;
  const Checkpoint& checkpoint;
  int64_t length;  // Of a row; 0 takes the default.
  bool warns;      // One rank speaks for all.
};

// Tells the format by the name and the first bytes.
std::unique_ptr<Source> OpenSource(const SourceOptions& options);

std::unique_ptr<Source> OpenText(const SourceOptions& options);
std::unique_ptr<Source> OpenJsonLines(const SourceOptions& options);
std::unique_ptr<Source> OpenIds(const SourceOptions& options);

// For data that has no rows of its own.
int64_t RowLength(const SourceOptions& options);
// Throws if there is none, and says why a config did not get one.
void RequireTokenizer(const Result<Tokenizer>& tokenizer, int64_t vocabulary);
// The offset after a byte order mark.
int64_t TextStart(const DataFile& file);
// Throws unless `id` is in the vocabulary or, as a label, kIgnore.
int32_t CheckedId(int64_t id, int64_t vocabulary, bool label);
// Checks the columns of a tokenised data set, and drops the ids that `mask`, unless empty, hides.
Document DocumentOfIds(std::span<const int64_t> ids, std::span<const int64_t> labels,
                       std::span<const int64_t> mask, int64_t vocabulary);

}  // namespace moe::cli
