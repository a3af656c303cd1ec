#include "cli/data/row_stream.h"

#include <algorithm>

#include "cli/data/shuffle.h"

namespace moe::cli {

RowStream::RowStream(const std::string& path, const Checkpoint& checkpoint, const Options& options)
    : options_(options),
      file_(path),
      source_(OpenSource({file_, checkpoint, options.length, options.warns})),
      layout_(source_->layout()),
      windows_((layout_.blocks + layout_.window_blocks - 1) / layout_.window_blocks) {
  const int64_t most = checkpoint.info().context_length;
  if (length() <= most) return;
  throw Failure("rows of ", length(), " tokens are longer than the model's context length of ",
                most, "; pass a smaller --length");
}

uint64_t RowStream::Fingerprint() const {
  constexpr int64_t kEndBytes = 4096;
  uint64_t hash = file_.size();
  for (const int64_t offset : {int64_t{0}, std::max<int64_t>(0, file_.size() - kEndBytes)}) {
    for (const char byte : file_.Read(offset, kEndBytes))
      hash = Mix(hash, static_cast<unsigned char>(byte));
  }
  return hash;
}

int64_t RowStream::BytesTaken() const {
  const double rows = std::max<double>(1, std::ssize(rows_));
  return static_cast<int64_t>((place_.window + place_.row / rows) / windows_ * file_.size());
}

void RowStream::Seek(DataPlace place) {
  if (next_.valid()) next_.wait();
  place_ = place.window < windows_ ? place : DataPlace{.epoch = place.epoch + 1};
  rows_ = ReadWindow(place_);
  ReadAhead(After(place_));
}

std::vector<Row> RowStream::Take(int64_t count) {
  std::vector<Row> taken;
  DataPlace place = place_;
  for (int64_t barren = 0; std::ssize(taken) < count;) {
    if (place.row < std::ssize(rows_)) {
      taken.push_back(rows_[place.row++]);
      barren = 0;
      continue;
    }
    if (!next_.valid()) break;
    // Twice an epoch's windows in a row include one whole epoch.
    if (++barren > 2 * windows_) {
      throw Failure(file_.path(),
                    ": it has nothing to learn; that takes two tokens in a row, the second "
                    "of them with a label other than -100 if there are labels");
    }
    rows_ = next_.get();
    place = After(place);
    ReadAhead(After(place));
  }
  place_ = place;
  return taken;
}

DataPlace RowStream::After(DataPlace place) const {
  if (place.window + 1 < windows_) return {place.epoch, place.window + 1};
  return {.epoch = place.epoch + 1};
}

// Windows are equal to within a block, so that the last is as well mixed as the others.
std::vector<Row> RowStream::ReadWindow(DataPlace place) const {
  const auto start = [&](int64_t window) {
    return window * (layout_.blocks / windows_) + std::min(window, layout_.blocks % windows_);
  };
  const uint64_t epoch_key = Mix(options_.seed.value_or(0), place.epoch);
  std::vector<int64_t> blocks;
  for (int64_t i = start(place.window); i < start(place.window + 1); ++i) {
    blocks.push_back(options_.seed ? Permuted(Mix(epoch_key, 0), i, layout_.blocks) : i);
  }
  if (!options_.seed) return source_->Read(blocks, std::nullopt);
  std::ranges::sort(blocks);
  std::vector<Row> rows = source_->Read(blocks, Mix(epoch_key, 2 * place.window + 1));
  Shuffle(Mix(epoch_key, 2 * place.window + 2), rows);
  return rows;
}

void RowStream::ReadAhead(DataPlace place) {
  next_ = {};
  if (options_.once && place.epoch > 0) return;
  next_ = std::async(std::launch::async, &RowStream::ReadWindow, this, place);
}

}  // namespace moe::cli
