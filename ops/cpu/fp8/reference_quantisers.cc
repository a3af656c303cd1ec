// Making quantised matrices, and moving their rows.

#include <cstring>

#include "ops/cpu/fp8/reference.h"
#include "ops/defs/fp8/row_groups.h"

namespace moe::cpu::reference {
namespace {

float GivenScale(const Tensor& expert_scales, int64_t expert) {
  return expert_scales.present() ? Matrix(expert_scales)[expert] : 0;
}

void MoveCodesAndScales(const Launch& op, int64_t source, int64_t target) {
  for (const int part : {0, 1}) {
    const int64_t bytes = op.in(part).columns() * SizeOf(op.in(part).dtype);
    std::memcpy(op.out(part).as<char>() + target * bytes, op.in(part).as<char>() + source * bytes,
                bytes);
  }
}

}  // namespace

void QuantiseRow(const Tensor& x, int64_t source, const Tensor& codes, const Tensor& scales,
                 int64_t row, float given) {
  const Matrix values(x);
  for (int64_t first = 0; first < x.columns(); first += kScaleBlock) {
    const float scale = QuantiseBlock(
        std::min<int64_t>(kScaleBlock, x.columns() - first),
        [&](int64_t i) { return values(source, first + i); }, given, codes.dtype,
        codes.as<uint8_t>() + row * x.columns() + first);
    Matrix(scales).Set(row, first / kScaleBlock, scale);
  }
}

void QuantiseRows(const Launch& op) {
  const RowGroups groups = RowGroups::Of(op.call, op.in(3).present() ? op.in(3).dims[0] : 1);
  for (int group = 0; group < groups.count; ++group) {
    for (int64_t row = groups.FirstRow(group); row < groups.FirstRow(group + 1); ++row) {
      QuantiseRow(op.in(0), groups.SourceOf(row), op.out(0), op.out(1), row,
                  GivenScale(op.in(3), group));
    }
  }
}

void QuantiseColumns(const Launch& op) {
  const RowGroups groups = RowGroups::Of(op.call, op.attributes.Int("groups"));
  const Matrix x(op.in(0));
  int64_t block = 0;
  for (int group = 0; group < groups.count; ++group) {
    const int64_t end = groups.FirstRow(group + 1);
    for (int64_t first = groups.FirstRow(group); first < end && block < op.out().dims[0];
         first += kScaleBlock, ++block) {
      for (int64_t k = 0; k < x.columns(); ++k) {
        const float scale = QuantiseBlock(
            kScaleBlock,
            [&](int64_t i) { return first + i < end ? x(groups.SourceOf(first + i), k) : 0; },
            GivenScale(op.in(3), group), op.out().dtype,
            op.out().as<uint8_t>() + (block * x.columns() + k) * kScaleBlock);
        Matrix(op.out(1)).Set(block, k, scale);
      }
    }
  }
}

void QuantiseWeights(const Launch& op) {
  const Matrix weights(op.in(0));
  const bool transposed = op.attributes.Bool("transposed");
  // Of the results.
  const int64_t rows = op.out().dims[1], columns = op.out().dims[2];
  op.ParallelFor(op.out().dims[0], [&](int64_t expert) {
    for (int64_t block = 0; block < op.out(1).columns(); ++block) {
      const int64_t top = block / ScaleBlocks(columns) * kScaleBlock;
      const int64_t left = block % ScaleBlocks(columns) * kScaleBlock;
      const int64_t height = std::min<int64_t>(kScaleBlock, rows - top);
      const int64_t width = std::min<int64_t>(kScaleBlock, columns - left);
      const auto value = [&](int64_t i) {
        const int64_t row = top + i / width, column = left + i % width;
        return weights(expert, transposed ? column * rows + row : row * columns + column);
      };
      std::array<uint8_t, size_t{kScaleBlock} * kScaleBlock> codes;
      const float scale = QuantiseBlock(height * width, value, GivenScale(op.in(1), expert),
                                        DType::kE4M3, codes.data());
      Matrix(op.out(1)).Set(expert, block, scale);
      for (int64_t i = 0; i < height; ++i) {
        std::copy_n(&codes[i * width], width,
                    op.out().as<uint8_t>() + (expert * rows + top + i) * columns + left);
      }
    }
  });
}

void RouteQuantise(const Launch& op) {
  Route(op);
  for (int64_t token = 0; token < op.in(4).rows().Live(); ++token) {
    QuantiseRow(op.in(4), token, op.out(2), op.out(3), token);
  }
}

void ExpertAmax(const Launch& op) {
  const RowGroups groups = RowGroups::Of(op.call, op.attributes.Int("groups"));
  const Matrix x(op.in(0), op.in(0).dims[op.in(0).dims.rank() - 1]);
  for (int group = 0; group < groups.count; ++group) {
    float amax = 0;
    for (int64_t row = groups.FirstRow(group); row < groups.FirstRow(group + 1); ++row) {
      for (int64_t i = 0; i < x.columns(); ++i) amax = RaiseAmax(amax, x(groups.SourceOf(row), i));
    }
    op.out().as<float>()[group] = amax;
  }
}

void ScalesFromAmax(const Launch& op) {
  const DType format = ParseDType(op.attributes.String("format")).value_or(DType::kE4M3);
  auto* seen = op.in(2).as<float>();
  for (int64_t expert = 0; expert < op.in(0).dims[0]; ++expert) {
    const float amax = Matrix(op.in(0))[expert];
    const float past = op.in(1).present() ? Matrix(op.in(1))[expert] : 0;
    op.out().as<float>()[expert] = ScaleOf(past > 0 ? past : amax, format);
    if (seen != nullptr) seen[expert] = RaiseAmax(seen[expert], amax);
  }
}

void ScaledDispatch(const Launch& op) {
  const auto* offsets = op.in(2).as<const int32_t>();
  for (int64_t row = offsets[0]; row < offsets[op.in(2).dims[0] - 1]; ++row) {
    MoveCodesAndScales(op, op.in(3).as<const int32_t>()[row], row);
  }
}

void ScaledScatterRows(const Launch& op) {
  const auto* slots = op.in(2).as<const int32_t>();
  const int64_t top_k = op.in(2).dims[1];
  for (int64_t pair = 0; pair < op.in(2).rows().Live() * top_k; ++pair) {
    if (slots[pair] >= 0) MoveCodesAndScales(op, pair / top_k, slots[pair]);
  }
}

}  // namespace moe::cpu::reference
