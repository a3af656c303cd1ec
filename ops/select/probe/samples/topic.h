#pragma once

// A topic is a file that makes the samples of some ops, and a line in ../CMakeLists.txt.
//
// Every process runs the samples that it needs as it starts, so one should take the reference well
// under a millisecond, and a tiled one under thirty. A probe also pads a sample's rows to the next
// power of two above them, and a variant must support some sample at that size. No result may hang
// on a rounding, as a near tie does.

#include <string_view>
#include <utility>
#include <vector>

#include "ops/select/probe/builders.h"

namespace moe::probe {

// Collects the samples of one op.
class Samples {
 public:
  Samples(std::vector<Case>& cases, bool tiled) : cases_(cases), tiled_(tiled) {}

  void Add(Case sample) { cases_.push_back(std::move(sample)); }

  // Whether those that cross a GPU's tiles are wanted too.
  bool tiled() const { return tiled_; }
  // The sizes of which samples are wanted.
  template <typename T>
  std::vector<T> Among(std::vector<T> always, const std::vector<T>& if_tiled) const {
    if (tiled_) always.insert(always.end(), if_tiled.begin(), if_tiled.end());
    return always;
  }

  Random& random() { return random_; }
  // Activations, one row for each token.
  Operand Rows(int64_t rows, int64_t columns, float deviation = 1, float mean = 0) {
    return ByToken(random_.Values({rows, columns}, deviation, mean));
  }
  Operand NormWeight(int64_t length) { return random_.Values({length}, 0.3, 1); }

 private:
  std::vector<Case>& cases_;
  bool tiled_;
  Random random_;
};

// By op. Several topics may have samples of one.
using SampleList = std::vector<std::pair<std::string_view, void (*)(Samples&)>>;
using Topic = SampleList();

}  // namespace moe::probe
