#include "tests/ops/cuda/stand_in_lt.h"

#include <cublasLt.h>

#include <cstring>
#include <map>
#include <string_view>
#include <vector>

#include "ops/base/dtype.h"

namespace moe::test {
namespace {

struct Product {
  int64_t attributes[4];  // By Slot.
};
enum Slot : uint8_t { kTransposeA, kTransposeB, kPointerMode, kBatchStride };

struct Layout {
  DType dtype;
  int groups;
  const void *rows, *columns, *strides;
};

template <typename Ours, typename Opaque>
Ours& Inside(Opaque* descriptor) {
  static_assert(sizeof(Ours) <= sizeof(Opaque));
  return *reinterpret_cast<Ours*>(descriptor);
}

template <typename T>
T At(const void* array, int index, cudaStream_t stream) {
  T value;
  StandInLt::copy(static_cast<void*>(&value),
                  static_cast<const std::byte*>(array) + index * sizeof(T), sizeof(T), stream);
  return value;
}

// One group's, as floats.
struct Matrix {
  Matrix(cublasLtMatrixLayout_t described, const void* pointers, int group, cudaStream_t stream)
      : layout(Inside<Layout>(described)),
        rows(At<int32_t>(layout.rows, group, stream)),
        columns(At<int32_t>(layout.columns, group, stream)),
        stride(At<int32_t>(layout.strides, group, stream)),
        data(At<void*>(pointers, group, stream)),
        values(rows == 0 ? 0 : stride * columns),
        bytes(values.size() * SizeOf(layout.dtype)) {
    if (bytes.empty()) return;
    StandInLt::copy(bytes.data(), data, bytes.size(), stream);
    Convert(layout.dtype, bytes.data(), DType::kF32, values.data(), std::ssize(values));
  }

  bool valid() const {
    return stride >= rows && stride * SizeOf(layout.dtype) % 16 == 0 &&
           reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }
  float& operator()(int64_t row, int64_t column, bool transposed = false) {
    return transposed ? values.at(row * stride + column) : values.at(column * stride + row);
  }

  Layout layout;
  int64_t rows, columns, stride;
  void* data;
  std::vector<float> values;
  std::vector<std::byte> bytes;
};

cublasStatus_t Matmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t described,
                      const void* alphas, const void* as, cublasLtMatrixLayout_t a_layout,
                      const void* bs, cublasLtMatrixLayout_t b_layout, const void* betas,
                      const void* cs, cublasLtMatrixLayout_t c_layout, void* ds,
                      cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* /*algorithm*/,
                      void* /*workspace*/, size_t /*bytes*/, cudaStream_t stream) {
  const int64_t* set = Inside<Product>(described).attributes;
  const bool ta = set[kTransposeA] == CUBLAS_OP_T, tb = set[kTransposeB] == CUBLAS_OP_T;
  if (set[kPointerMode] != CUBLASLT_POINTER_MODE_DEVICE) return CUBLAS_STATUS_INVALID_VALUE;
  if (IsFp8(Inside<Layout>(a_layout).dtype) && (!ta || tb)) return CUBLAS_STATUS_NOT_SUPPORTED;
  for (int group = 0; group < Inside<Layout>(d_layout).groups; ++group) {
    const auto factor = [&](const void* given) {
      return At<float>(set[kBatchStride] == 1 ? At<const void*>(given, group, stream) : given, 0,
                       stream);
    };
    const float alpha = factor(alphas), beta = factor(betas);
    Matrix a(a_layout, as, group, stream), b(b_layout, bs, group, stream);
    Matrix c(c_layout, cs, group, stream), d(d_layout, ds, group, stream);
    const int64_t depth = ta ? a.rows : a.columns;
    if (!a.valid() || !b.valid() || !d.valid() || (ta ? a.columns : a.rows) != d.rows ||
        (tb ? b.rows : b.columns) != d.columns || (tb ? b.columns : b.rows) != depth) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    for (int64_t row = 0; row < d.rows; ++row) {
      for (int64_t column = 0; column < d.columns; ++column) {
        double sum = 0;
        for (int64_t i = 0; i < depth; ++i) sum += double{a(row, i, ta)} * b(i, column, tb);
        d(row, column) = static_cast<float>(alpha * sum + (beta == 0 ? 0 : beta * c(row, column)));
      }
    }
    Convert(DType::kF32, d.values.data(), d.layout.dtype, d.bytes.data(), std::ssize(d.values));
    if (!d.bytes.empty()) StandInLt::copy(d.data, d.bytes.data(), d.bytes.size(), stream);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t SetProduct(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute,
                          const void* value, size_t bytes) {
  const bool stride = attribute == CUBLASLT_MATMUL_DESC_ALPHA_BATCH_STRIDE ||
                      attribute == CUBLASLT_MATMUL_DESC_BETA_BATCH_STRIDE;
  if (bytes != (stride ? 8 : 4)) return CUBLAS_STATUS_INVALID_VALUE;
  const Slot slot = stride                                     ? kBatchStride
                    : attribute == CUBLASLT_MATMUL_DESC_TRANSA ? kTransposeA
                    : attribute == CUBLASLT_MATMUL_DESC_TRANSB ? kTransposeB
                                                               : kPointerMode;
  std::memcpy(&Inside<Product>(product).attributes[slot], value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t InitLayout(cublasLtMatrixLayout_t layout, size_t /*size*/, cudaDataType type,
                          int groups, const void* rows, const void* columns, const void* strides) {
  const std::map<cudaDataType, DType> types = {{CUDA_R_32F, DType::kF32},
                                               {CUDA_R_16F, DType::kF16},
                                               {CUDA_R_16BF, DType::kBF16},
                                               {CUDA_R_8F_E4M3, DType::kE4M3},
                                               {CUDA_R_8F_E5M2, DType::kE5M2}};
  Inside<Layout>(layout) = {types.at(type), groups, rows, columns, strides};
  return CUBLAS_STATUS_SUCCESS;
}

// A lambda, as a function of the library's type.
template <typename Function>
void* As(Function function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* StandInLt::Find(const char* name) {
  const auto succeed = [](auto...) { return CUBLAS_STATUS_SUCCESS; };
  const auto create = [](cublasLtHandle_t* handle) {
    static int context;
    *handle = reinterpret_cast<cublasLtHandle_t>(&context);
    return CUBLAS_STATUS_SUCCESS;
  };
  const auto init_product = [](cublasLtMatmulDesc_t product, auto...) {
    Inside<Product>(product) = {};
    return CUBLAS_STATUS_SUCCESS;
  };
  const auto choose = [](auto, auto, auto, auto, auto, auto, auto, auto, auto* best, int* found) {
    best->workspaceSize = 512;
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
  };
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MOE_ENTRY(symbol, function) {#symbol, As<decltype(&symbol)>(function)}
  const std::map<std::string_view, void*> symbols = {
      MOE_ENTRY(cublasLtCreate, create),
      MOE_ENTRY(cublasLtGetStatusString, [](auto) { return "the stand-in refuses it"; }),
      MOE_ENTRY(cublasLtMatmulDescInit_internal, init_product),
      MOE_ENTRY(cublasLtMatmulDescSetAttribute, SetProduct),
      MOE_ENTRY(cublasLtGroupedMatrixLayoutInit_internal, InitLayout),
      MOE_ENTRY(cublasLtMatmulPreferenceInit_internal, succeed),
      MOE_ENTRY(cublasLtMatmulPreferenceSetAttribute, succeed),
      MOE_ENTRY(cublasLtMatmulAlgoGetHeuristic, choose),
      MOE_ENTRY(cublasLtMatmul, Matmul)};
#undef MOE_ENTRY
  return symbols.at(name);
}

}  // namespace moe::test
