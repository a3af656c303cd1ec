#include "ops/cpu/highway/gemm_block.h"

#include <algorithm>

#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/packed/routines.h"
#include "ops/defs/fp8/scaling.h"
#include "ops/defs/packed/codec.h"

namespace moe::cpu::highway {
namespace {

// Up to here the dot products win, since the tiled form pays for whole vectors of rows.
constexpr int64_t kMaxStreamedRows = 12;
constexpr int64_t kStreamBytesAhead = 4096;
// Rows of quantised weights that are decoded at a time, which is one tile of the dot products.
constexpr int64_t kDecodedRows = 4;

// The tiled form takes the depth in slabs, so that a tile of weights stays in the first cache.
constexpr int64_t kSlab = 256;
// Strides are padded, lest rows a power of two apart fall into the same sets of a cache.
constexpr int64_t kSlabStride = kSlab + kMaxLanes;
constexpr int64_t kSumsStride = GemmBlock::kMaxRows + kMaxLanes;
constexpr int64_t kFinishedRows = 16;

// The tiled form's scratch memory.
struct Buffers {
  float packed[GemmBlock::kMaxRows * kSlab];            // [panel][step][row of the panel]
  float widened[kMaxPanel * kSlabStride];               // A panel of x, or a tile of weights.
  float sums[GemmBlock::kMaxSums * kSumsStride];        // [sum][row]
  float finished[kFinishedRows * GemmBlock::kMaxSums];  // [row][sum]
};

// Codes from the start of a block on, whose scales start at index `first_scale`.
void DecodeBlocks(const Simd& simd, const std::byte* codes, DType format, const Tensor& scales,
                  int64_t first_scale, float* target, int64_t count) {
  for (int64_t done = 0; done < count; done += kScaleBlock) {
    simd.decode(codes + done, format, FloatAt(scales, first_scale++), target + done,
                std::min<int64_t>(kScaleBlock, count - done));
  }
}

int64_t InputRow(const GemmBlock& block, int64_t row) {
  const int64_t index = block.first_row + row;
  return block.sources ? block.sources[index] : index;
}

const std::byte* InputAt(const GemmBlock& block, int64_t row, int64_t step) {
  return ElementAt(block.x, InputRow(block, row) * block.x.dims[1] + step);
}

void WidenInput(const Simd& simd, const GemmBlock& block, int64_t row, int64_t step, float* target,
                int64_t steps) {
  const std::byte* start = InputAt(block, row, step);
  if (block.x_scales == nullptr) return simd.widen(start, block.x.dtype, target, steps);
  DecodeBlocks(simd, start, block.x.dtype, *block.x_scales,
               InputRow(block, row) * block.x_scales->dims[1] + step / kScaleBlock, target, steps);
}

// The row of weights for a row's sum number `sum`.
int64_t WeightRow(const GemmBlock& block, int64_t sum) {
  return block.first_weight + sum / block.columns * block.part_stride + sum % block.columns;
}

const std::byte* StartOfWeights(const GemmBlock& block, int64_t row, int64_t step) {
  const int64_t index = row * block.x.dims[1] + step;
  return ElementAt(block.weights, block.packing ? index / CodesPerByte(*block.packing) : index);
}

const std::byte* WeightAt(const GemmBlock& block, int64_t sum, int64_t step) {
  return StartOfWeights(block, WeightRow(block, sum), step);
}

const std::byte* PackedScalesAt(const GemmBlock& block, int64_t row, int64_t step) {
  return ElementAt(*block.weight_scales, (row * block.x.dims[1] + step) / kPackedGroup);
}

void WidenWeights(const Simd& simd, const GemmBlock& block, int64_t row, int64_t step,
                  float* target, int64_t steps) {
  const std::byte* start = StartOfWeights(block, row, step);
  if (block.packing) {
    return Unpack(*block.packing, start, PackedScalesAt(block, row, step),
                  {target, target + steps});
  }
  if (block.weight_scales == nullptr) return simd.widen(start, block.weights.dtype, target, steps);
  const Dims& blocks = block.weight_scales->dims;
  const int64_t rows = block.weights.dims[1];
  const int64_t scale_row = row / rows * blocks[1] + row % rows / kScaleBlock;
  DecodeBlocks(simd, start, block.weights.dtype, *block.weight_scales,
               scale_row * blocks[2] + step / kScaleBlock, target, steps);
}

// The dot products of one part of quantised weights, which pass through `decoded`.
void DotDecoded(const Simd& simd, const GemmBlock& block, int part, DotProducts products,
                float* decoded) {
  const int64_t first_row = WeightRow(block, part * block.columns);
  products.weights = reinterpret_cast<const std::byte*>(decoded);
  products.dtype = DType::kF32;
  products.weights_row = products.x_row;
  products.bytes_ahead = 0;
  for (int64_t done = 0; done < block.columns; done += kDecodedRows) {
    products.columns = std::min(kDecodedRows, block.columns - done);
    for (int64_t i = 0; i < products.columns; ++i) {
      WidenWeights(simd, block, first_row + done + i, 0, decoded + i * products.weights_row,
                   products.depth);
    }
    simd.dot_products(products);
    products.sums += kDecodedRows;
  }
}

// Few rows: the time goes to reading the weights, which pass through the registers once.
void MultiplyStreamed(const Simd& simd, const GemmBlock& block, float* scratch, Epilogue epilogue) {
  const int64_t depth = block.x.dims[1];
  const int64_t x_row = RoundUp(depth, kMaxLanes) + kMaxLanes;
  float* const sums = scratch;
  float* const x = scratch + kMaxStreamedRows * GemmBlock::kMaxSums;
  for (int64_t row = 0; row < block.rows; ++row) {
    WidenInput(simd, block, row, 0, x + row * x_row, depth);
  }
  for (int part = 0; part < block.parts; ++part) {
    const DotProducts products{
        .rows = block.rows,
        .columns = block.columns,
        .depth = depth,
        .x = x,
        .x_row = x_row,
        .weights = WeightAt(block, part * block.columns, 0),
        .dtype = block.weights.dtype,
        .weights_row = depth,
        .sums = sums + part * block.columns,
        .sums_row = GemmBlock::kMaxSums,
        .bytes_ahead = kStreamBytesAhead + 4 * depth * SizeOf(block.weights.dtype)};
    if (block.weight_scales != nullptr) {
      DotDecoded(simd, block, part, products, x + block.rows * x_row);
    } else {
      simd.dot_products(products);
    }
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    epilogue(block.first_row + row, sums + row * GemmBlock::kMaxSums);
  }
}

// Up to kSlab words of the depth. A word is a float, or a pair of bf16 that is never widened.
struct Slab {
  bool pairs;
  int64_t step, steps;

  int64_t words() const { return pairs ? steps / 2 : steps; }
};

bool TakesPairs(const Simd& simd, const GemmBlock& block) {
  return simd.pair_product != nullptr && block.x.dtype == DType::kBF16 &&
         block.weights.dtype == DType::kBF16 && block.x.dims[1] % 2 == 0;
}

// Gathers a slab of the rows of x, and turns it so that a vector holds one word of several rows.
void PackRows(const Simd& simd, const GemmBlock& block, Slab slab, Buffers& buffers) {
  for (int64_t first = 0; first < block.rows; first += simd.panel) {
    const int64_t rows = std::min<int64_t>(simd.panel, block.rows - first);
    const int64_t padded = RoundUp(rows, simd.lanes);
    for (int64_t i = 0; i < rows; ++i) {
      float* const target = buffers.widened + i * kSlabStride;
      if (slab.pairs) {
        std::memcpy(target, InputAt(block, first + i, slab.step), slab.words() * sizeof(float));
      } else {
        WidenInput(simd, block, first + i, slab.step, target, slab.steps);
      }
    }
    // Nothing reads the padding's sums, but denormals in it would be slow.
    std::fill(buffers.widened + rows * kSlabStride, buffers.widened + padded * kSlabStride, 0);
    simd.transpose(buffers.widened, kSlabStride, buffers.packed + first * kSlab, simd.panel, padded,
                   slab.words());
  }
}

// Adds a slab's products to the sums, a tile of weights at a time.
void MultiplySlab(const Simd& simd, const GemmBlock& block, Slab slab, Buffers& buffers) {
  const int64_t depth = block.x.dims[1];
  const int64_t weight_bytes = SizeOf(block.weights.dtype);
  const int64_t sums = block.parts * block.columns;
  MatrixProduct product{
      .columns = block.rows,
      .depth = slab.words(),
      .a = buffers.widened,
      .a_row = slab.pairs ? depth / 2 : kSlabStride,
      .a_step = 1,
      .b = buffers.packed,
      .b_step = simd.panel,
      .b_panel = simd.panel * kSlab,
      .c_row = kSumsStride,
      .accumulate = slab.step > 0,
      .upcoming = {0, depth * weight_bytes, slab.pairs ? 2 * weight_bytes : weight_bytes}};
  for (int64_t sum = 0; sum < sums; sum += product.rows) {
    product.rows = std::min<int64_t>(kTileRows, block.columns - sum % block.columns);
    product.c = buffers.sums + sum * kSumsStride;
    product.upcoming.address = reinterpret_cast<uintptr_t>(
        sum + product.rows < sums ? WeightAt(block, sum + product.rows, slab.step)
                                  : WeightAt(block, 0, slab.step + slab.steps));
    if (slab.pairs) {
      product.a = reinterpret_cast<const float*>(WeightAt(block, sum, slab.step));
      simd.pair_product(product);
      continue;
    }
    const int64_t first_row = WeightRow(block, sum);
    for (int64_t i = 0; i < product.rows; ++i) {
      WidenWeights(simd, block, first_row + i, slab.step, buffers.widened + i * kSlabStride,
                   slab.steps);
    }
    simd.matrix_product(product);
  }
}

// Many rows: the time goes to arithmetic. Vectors run along the rows of x and each weight is
// broadcast, so weights are at most widened, never turned, and the sums come out transposed.
void MultiplyTiled(const Simd& simd, const GemmBlock& block, Buffers& buffers, Epilogue epilogue) {
  const int64_t depth = block.x.dims[1];
  for (Slab slab{TakesPairs(simd, block), 0, 0}; slab.step < depth; slab.step += slab.steps) {
    slab.steps = std::min(slab.pairs ? 2 * kSlab : kSlab, depth - slab.step);
    PackRows(simd, block, slab, buffers);
    MultiplySlab(simd, block, slab, buffers);
  }
  for (int64_t first = 0; first < block.rows; first += kFinishedRows) {
    const int64_t rows = std::min(kFinishedRows, block.rows - first);
    simd.transpose(buffers.sums + first, kSumsStride, buffers.finished, GemmBlock::kMaxSums,
                   block.parts * block.columns, rows);
    for (int64_t i = 0; i < rows; ++i) {
      epilogue(block.first_row + first + i, buffers.finished + i * GemmBlock::kMaxSums);
    }
  }
}

constexpr int64_t kPackedSums = PackedProduct::kMaxTiledRows * GemmBlock::kMaxSums;

void MultiplyIntegers(const Simd& simd, const GemmBlock& block, Packing packing, float* scratch,
                      Epilogue epilogue) {
  const int64_t depth = block.x.dims[1];
  const bool tiled = block.form == GemmForm::kBlocks ||
                     (block.form == GemmForm::kByRows && block.rows > PackedProduct::kMaxDotRows);
  const int64_t most = tiled ? PackedProduct::kMaxTiledRows : PackedProduct::kMaxDotRows;
  const int64_t each =
      std::min(most, RoundUp(CeilDiv(block.rows, CeilDiv(block.rows, most)), kMaxLanes));
  for (int64_t done = 0; done < block.rows; done += each) {
    const int64_t first = block.first_row + done;
    const PackedProduct product{.packing = packing,
                                .rows = std::min(each, block.rows - done),
                                .columns = block.columns,
                                .depth = depth,
                                .parts = block.parts,
                                .part_stride = block.part_stride,
                                .x = ElementAt(block.x, block.sources ? 0 : first * depth),
                                .sources = block.sources ? block.sources + first : nullptr,
                                .codes = StartOfWeights(block, block.first_weight, 0),
                                .scales = PackedScalesAt(block, block.first_weight, 0),
                                .sums = scratch,
                                .sums_row = GemmBlock::kMaxSums,
                                .scratch = reinterpret_cast<std::byte*>(scratch + kPackedSums)};
    (tiled ? simd.packed->tiles : simd.packed->dots)(product);
    for (int64_t row = 0; row < product.rows; ++row) {
      epilogue(first + row, scratch + row * GemmBlock::kMaxSums);
    }
  }
}

}  // namespace

int64_t GemmScratchFloats(int64_t depth, bool packed) {
  const int64_t integers =
      kPackedSums + PackedProduct::ScratchBytes(depth) / int64_t{sizeof(float)};
  const int64_t streamed = kMaxStreamedRows * GemmBlock::kMaxSums +
                           (kMaxStreamedRows + kDecodedRows) * (depth + 2 * kMaxLanes);
  return std::max<int64_t>({streamed, sizeof(Buffers) / sizeof(float), packed ? integers : 0});
}

void Multiply(const Simd& simd, const GemmBlock& block, float* scratch, Epilogue epilogue) {
  if (block.packing && block.x.dtype == DType::kBF16 &&
      block.x.dims[1] >= PackedProduct::kLeastDepth) {
    return MultiplyIntegers(simd, block, *block.packing, scratch, epilogue);
  }
  if (block.form == GemmForm::kBlocks ||
      (block.form == GemmForm::kByRows && block.rows > kMaxStreamedRows)) {
    return MultiplyTiled(simd, block, *reinterpret_cast<Buffers*>(scratch), epilogue);
  }
  GemmBlock few = block;
  for (int64_t done = 0; done < block.rows; done += kMaxStreamedRows) {
    few.first_row = block.first_row + done;
    few.rows = std::min(kMaxStreamedRows, block.rows - done);
    MultiplyStreamed(simd, few, scratch, epilogue);
  }
}

}  // namespace moe::cpu::highway
