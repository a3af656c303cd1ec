#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/data/data_file.h"
#include "cli/data/rows.h"
#include "cli/data/source.h"
#include "engine/engine.h"

namespace moe::cli {

// All that it takes to go on in a stream. Only its window is read again.
struct DataPlace {
  int64_t epoch = 0;
  int64_t window = 0;
  int64_t row = 0;
};

// The rows of a data file, epoch after epoch. They depend on the file, the length and the seed, and
// on nothing else. While one window is used, a thread reads the next.
class RowStream {
 public:
  struct Options {
    int64_t length = 0;                 // Of a row; 0 takes the default.
    std::optional<uint64_t> seed = {};  // None keeps the file's order.
    bool once = false;                  // End after one epoch.
    bool warns = true;
  };

  // The checkpoint must outlive it.
  RowStream(const std::string& path, const Checkpoint& checkpoint, const Options& options);

  int64_t length() const { return layout_.length; }
  int64_t file_bytes() const { return file_.size(); }
  // A hash of the size and of both ends, which tells most files apart.
  uint64_t Fingerprint() const;

  DataPlace place() const { return place_; }
  // Roughly, in this epoch.
  int64_t BytesTaken() const;
  // Reads the window there. It comes before Take.
  void Seek(DataPlace place);
  // Fewer only at the end of a stream that is read once. A failure leaves the place as it was.
  std::vector<Row> Take(int64_t count);

 private:
  DataPlace After(DataPlace place) const;
  std::vector<Row> ReadWindow(DataPlace place) const;
  void ReadAhead(DataPlace place);

  Options options_;
  DataFile file_;
  std::unique_ptr<Source> source_;
  Source::Layout layout_;
  int64_t windows_;  // Of an epoch.
  DataPlace place_;
  std::vector<Row> rows_;
  std::future<std::vector<Row>> next_;  // Last, since its thread uses the rest.
};

}  // namespace moe::cli
