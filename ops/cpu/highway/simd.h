#pragma once

// The vector routines that the tuned kernels are made of. Only these are compiled once for each
// instruction set; blocking and threading are plain C++ that calls them. None needs any alignment.

#include <cstddef>
#include <cstdint>

#include "ops/base/dtype.h"
#include "ops/defs/update.h"

namespace moe::cpu::highway {

// Rows of `a` that a MatrixProduct holds in registers at once.
inline constexpr int kTileRows = 6;
// No instruction set has more lanes, or a wider panel, than these.
inline constexpr int kMaxLanes = 16;
inline constexpr int kMaxPanel = 64;

// Memory that is wanted next, fetched while the arithmetic runs. It need not exist.
struct Upcoming {
  uintptr_t address = 0;
  int64_t row_bytes = 0;   // Between its kTileRows rows.
  int64_t step_bytes = 0;  // Along a row, for each step of the depth.
};

// c[i][j] = sum over k of a[i][k] * b[k][j], with vectors along j, so up to a whole vector of
// columns is read and written. Each sum runs in the order of k. Strides count floats.
struct MatrixProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row, a_step;
  const float* b;
  int64_t b_step;
  int64_t b_panel;  // From a column to the one Simd::panel further on.
  float* c;
  int64_t c_row;
  bool accumulate = false;  // Starts from c, not from zero.
  Upcoming upcoming;
};

// sums[i][j] = sum over k of x[i][k] * weights[j][k], with vectors along k. It reads each weight
// once from memory, where it lies. Strides count elements.
struct DotProducts {
  int64_t rows, columns, depth;
  const float* x;
  int64_t x_row;
  const std::byte* weights;
  DType dtype;
  int64_t weights_row;
  float* sums;
  int64_t sums_row;
  int64_t bytes_ahead;  // From the weights being read to those worth fetching.
};

// One block of keys in an online softmax. Each query is a column of every matrix here.
struct SoftmaxStep {
  int64_t queries, stride;
  float* scores;  // [keys][stride]. They become exp(score - largest), and 0 for a hidden key.
  int64_t keys;
  int32_t first_key;
  const int32_t* first_visible;
  const int32_t* last_visible;
  float* largest;  // So far. Starts finite.
  float* total;    // Of the exponentials so far.
  float* sums;     // [head_size][stride]. Rescaled to the new largest, as `total` is.
  int64_t head_size;
};

// One block of keys in the gradient of a softmax, laid out as in a SoftmaxStep. A hidden key's
// entries become 0.
struct SoftmaxGradient {
  int64_t queries, stride;
  float* scores;  // They become the weights, exp(score - log_sum).
  float* leads;   // The weights' gradients. They become the scores'.
  int64_t keys;
  int32_t first_key;
  const int32_t* first_visible;
  const int32_t* last_visible;
  const float* log_sums;
  const float* mean_leads;  // The sum of weight * lead over all keys.
};

// The state of some elements, which the op adamw updates with the gradient times `clip`.
struct AdamwStep {
  UpdateSettings settings;
  float clip;
  const float* gradient;
  float* master;
  float* first;
  float* second;
};

struct PackedSimd;

struct Simd {
  const char* name;
  int lanes;
  int panel;  // Columns of `b` that a MatrixProduct holds in registers at once.

  // From and to f32 or bf16. Narrowing rounds to nearest even.
  void (*widen)(const std::byte* source, DType dtype, float* target, int64_t count);
  void (*narrow)(const float* source, DType dtype, std::byte* target, int64_t count);
  // target[j][i] = source[i][j]
  void (*transpose)(const float* source, int64_t source_row, float* target, int64_t target_row,
                    int64_t rows, int64_t columns);

  // These work on x in place.
  void (*scale)(float* x, float factor, int64_t count);
  void (*add_scaled)(float* x, const float* y, float factor, int64_t count);
  void (*clamp)(float* x, float limit, int64_t count);
  void (*rms_norm)(float* x, const float* weight, float epsilon, int64_t count);
  // x = silu(x) * up
  void (*swiglu)(float* x, const float* up, int64_t count);
  // Turns each pair (x[i], x[i + half]).
  void (*rotate)(float* x, const float* cosines, const float* sines, int64_t half);
  // x = exp((x - largest) * factor), and gives their sum.
  float (*exponentiate)(float* x, float largest, float factor, int64_t count);
  // Passes over a NaN, and gives -infinity when there is nothing else.
  float (*largest)(const float* x, int64_t count);

  void (*matrix_product)(const MatrixProduct& product);
  // The same, with a pair of bf16 steps in place of each float of `a` and `b`. Null where that
  // would be no quicker than widening them.
  void (*pair_product)(const MatrixProduct& product);
  void (*dot_products)(const DotProducts& products);
  void (*softmax_step)(const SoftmaxStep& step);

  // Widens a row of a MatrixProduct's `b` into panels that are `panel_floats` apart, and pads it to
  // whole vectors with zeros.
  void (*widen_to_panels)(const std::byte* source, DType dtype, float* target, int64_t panel_floats,
                          int64_t count);
  float (*dot)(const float* x, const float* y, int64_t count);
  // x += factor * a * b
  void (*add_product)(float* x, const float* a, const float* b, float factor, int64_t count);
  // x holds the gates and then the ups. It becomes their gradient for factor * dy, and dy becomes
  // factor * swiglu(x). Gives the product of dy and swiglu(x).
  float (*swiglu_gradient)(float* x, float* dy, float factor, int64_t width);
  void (*softmax_gradient)(const SoftmaxGradient& step);
  void (*adamw)(const AdamwStep& step, int64_t count);

  // FP8 codes times `scale`, and the codes of values times `factor`.
  void (*decode)(const std::byte* codes, DType format, float scale, float* target, int64_t count);
  void (*encode)(const float* source, float factor, DType format, std::byte* codes, int64_t count);
  // The largest finite magnitude, or 0.
  float (*amax)(const float* x, int64_t count);

  const PackedSimd* packed;
};

// For the best instruction set that this processor has.
const Simd& BestSimd();

}  // namespace moe::cpu::highway
