#include "ops/cuda/cublaslt.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>

#include "ops/base/logging.h"
#include "ops/cuda/lt_handle.h"
#include "ops/cuda/runtime.h"

namespace moe::cuda {
namespace {

constexpr size_t kMaxWorkspaceBytes = size_t{32} << 20;
constexpr uint32_t kOperandAlignment = 16;

// The library is opened on demand: linking it would cost every process 60 ms and 200 MB.
class LtSymbols {
 public:
  // Null when it cannot be opened.
  static const LtSymbols* Get() {
    static const LtSymbols library;
    return library.complete_ ? &library : nullptr;
  }
  void* Symbol(const char* name) const {
    return handle_ != nullptr ? dlsym(handle_, name) : nullptr;
  }

 private:
  static void* Open() {
    void* handle = dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_LOCAL);
    return handle != nullptr
               ? handle
               : dlopen(MOE_CUDA_LIBRARY_DIR "/libcublasLt.so.13", RTLD_NOW | RTLD_LOCAL);
  }

  template <typename Function>
  Function Find(const char* name) {
    void* symbol = Symbol(name);
    complete_ = complete_ && symbol != nullptr;
    return reinterpret_cast<Function>(symbol);
  }

  void* handle_ = Open();
  bool complete_ = true;

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is declared.
#define MOE_SYMBOL(member, name) decltype(&(name)) member = Find<decltype(&(name))>(#name)
  MOE_SYMBOL(version, cublasLtGetVersion);
  MOE_SYMBOL(create, cublasLtCreate);
  MOE_SYMBOL(describe_status, cublasLtGetStatusString);
  MOE_SYMBOL(init_product, cublasLtMatmulDescInit_internal);
  MOE_SYMBOL(set_product, cublasLtMatmulDescSetAttribute);
  MOE_SYMBOL(init_layout, cublasLtMatrixLayoutInit_internal);
  MOE_SYMBOL(init_preference, cublasLtMatmulPreferenceInit_internal);
  MOE_SYMBOL(set_preference, cublasLtMatmulPreferenceSetAttribute);
  MOE_SYMBOL(choose, cublasLtMatmulAlgoGetHeuristic);
  MOE_SYMBOL(multiply, cublasLtMatmul);
#undef MOE_SYMBOL
};

Status CheckLt(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return OkStatus();
  return Unavailable("cuBLASLt failed: ", LtSymbols::Get()->describe_status(status));
}

// cuBLAS is column-major, so it sees every matrix transposed, and is asked for the second operand
// times the first.
struct Descriptors {
  Status Describe(const DenseProduct& p) {
    const LtSymbols& lt = *LtSymbols::Get();
    const auto layout = [&](cublasLtMatrixLayoutOpaque_t& described, const Strided& matrix) {
      return CheckLt(lt.init_layout(&described, sizeof described,
                                    matrix.dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_16BF,
                                    matrix.columns, matrix.rows, matrix.stride));
    };
    const auto transpose = [&](cublasLtMatmulDescAttributes_t operand, DenseProduct::Form in) {
      const cublasOperation_t operation = p.form == in ? CUBLAS_OP_T : CUBLAS_OP_N;
      return CheckLt(lt.set_product(&product, operand, &operation, sizeof operation));
    };
    MOE_RETURN_IF_ERROR(
        CheckLt(lt.init_product(&product, sizeof product, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    MOE_RETURN_IF_ERROR(transpose(CUBLASLT_MATMUL_DESC_TRANSA, DenseProduct::Form::kLinear));
    MOE_RETURN_IF_ERROR(transpose(CUBLASLT_MATMUL_DESC_TRANSB, DenseProduct::Form::kWeightGrad));
    MOE_RETURN_IF_ERROR(layout(weight, p.second));
    MOE_RETURN_IF_ERROR(layout(input, p.first));
    return layout(output, p.y);
  }

  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t weight;
  cublasLtMatrixLayoutOpaque_t input;
  cublasLtMatrixLayoutOpaque_t output;
};

StatusOr<cublasLtMatmulHeuristicResult_t> Choose(cublasLtHandle_t handle, Descriptors& d,
                                                 size_t workspace_bytes, int passed_over = 0) {
  const LtSymbols& lt = *LtSymbols::Get();
  cublasLtMatmulPreferenceOpaque_t preference;
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return CheckLt(lt.set_preference(&preference, attribute, &value, sizeof value));
  };
  MOE_RETURN_IF_ERROR(CheckLt(lt.init_preference(&preference, sizeof preference)));
  MOE_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
  // A split reduction must be summed in f32, in a fixed order.
  MOE_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    MOE_RETURN_IF_ERROR(prefer(operand, kOperandAlignment));
  }
  std::vector<cublasLtMatmulHeuristicResult_t> best(passed_over + 1);
  int found = 0;
  MOE_RETURN_IF_ERROR(
      CheckLt(lt.choose(handle, &d.product, &d.weight, &d.input, &d.output, &d.output, &preference,
                        passed_over + 1, best.data(), &found)));
  if (found == 0) return Unsupported("cuBLASLt has no algorithm for this product");
  return best[found - 1];
}

Status Multiply(cublasLtHandle_t handle, const cublasLtMatmulHeuristicResult_t& choice,
                const Queue& queue, const DenseProduct& p, void* workspace) {
  Descriptors d;
  MOE_RETURN_IF_ERROR(d.Describe(p));
  if (const int32_t target = queue.multiprocessors(); queue.spare > 0) {
    MOE_RETURN_IF_ERROR(CheckLt(LtSymbols::Get()->set_product(
        &d.product, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &target, sizeof target)));
  }
  const float beta = p.accumulate ? 1 : 0;
  const auto multiply = [&](const cublasLtMatmulAlgo_t& algorithm) {
    return LtSymbols::Get()->multiply(handle, &d.product, &p.scale, p.second.data, &d.weight,
                                      p.first.data, &d.input, &beta, p.y.data, &d.output, p.y.data,
                                      &d.output, &algorithm, workspace, choice.workspaceSize,
                                      queue.stream);
  };
  const cublasStatus_t status = multiply(choice.algo);
  // The choice was made for the bucket's rows and the whole GPU, and an algorithm may refuse less.
  if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE)
    return CheckLt(status);
  MOE_ASSIGN_OR_RETURN(const auto other, Choose(handle, d, choice.workspaceSize));
  return CheckLt(multiply(other.algo));
}

}  // namespace

MultiplierChooser OpenCublasLt(const Chip& chip, Platform& platform) {
  const DeviceScope scope(chip.ordinal);
  const LtSymbols* lt = LtSymbols::Get();
  cublasLtHandle_t handle = lt != nullptr ? LastingLtHandle(lt->create, chip.ordinal) : nullptr;
  if (handle == nullptr) {
    Log(Severity::kWarning,
        "libcublasLt.so.13 could not be started, so dense products take a slow kernel");
    return {};
  }
  const auto version = static_cast<int64_t>(lt->version());
  platform.libraries.push_back(
      {LeastCublasLt().name, Version(version / 10000, version / 100 % 100, version % 100)});
  return [=](const DenseProduct& like, std::string_view tile) -> StatusOr<Multiplier> {
    const DeviceScope choosing(chip.ordinal);
    Descriptors descriptors;
    MOE_RETURN_IF_ERROR(descriptors.Describe(like));
    const std::vector<std::string_view> tiles = CublasLtTiles();
    const int passed_over = tile.empty() ? 0 : std::ranges::find(tiles, tile) - tiles.begin() + 1;
    MOE_ASSIGN_OR_RETURN(const auto choice,
                         Choose(handle, descriptors, kMaxWorkspaceBytes, passed_over));
    const auto multiply = [=](const Queue& queue, const DenseProduct& product, void* workspace) {
      return Multiply(handle, choice, queue, product, workspace);
    };
    return Multiplier{multiply, static_cast<int64_t>(choice.workspaceSize)};
  };
}

void* FindInCublasLt(const char* name) {
  return LtSymbols::Get() != nullptr ? LtSymbols::Get()->Symbol(name) : nullptr;
}

}  // namespace moe::cuda
