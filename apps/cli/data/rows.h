#pragma once

// From documents to the rows of a batch.

#include <cstdint>
#include <vector>

#include "engine/engine.h"

namespace moe::cli {

struct Document {
  Tokens ids;
  Tokens labels;  // For each id, what is learnt in its place: as a rule itself, or else kIgnore.
  bool whole = false;  // It begins a new row sooner than be cut.
};

// Sequences side by side, without the padding that may follow them.
struct Row {
  // Adds a range of a document as one sequence.
  void Append(const Document& document, int64_t begin, int64_t end);
  int64_t size() const { return std::ssize(ids); }

  Tokens ids;
  Tokens targets;
  std::vector<int32_t> positions;
  int64_t target_count = 0;  // Of those that are not kIgnore.
};

// Rows of at most `length` ids, in the documents' order. One without a target is left out.
std::vector<Row> PackRows(const std::vector<Document>& documents, int64_t length);

}  // namespace moe::cli
