#include "ops/cuda/cublaslt.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include "ops/base/logging.h"
#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/kernels/gradient_launchers.h"

namespace moe::cuda {
namespace {

constexpr size_t kMaxWorkspaceBytes = size_t{32} << 20;
constexpr uint32_t kOperandAlignment = 16;

// The library is opened on demand: linking it would cost every process 60 ms and 200 MB.
class Library {
 public:
  // Null when it cannot be opened.
  static const Library* Get() {
    static const Library library;
    return library.complete_ ? &library : nullptr;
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
    void* symbol = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    complete_ = complete_ && symbol != nullptr;
    return reinterpret_cast<Function>(symbol);
  }

  void* handle_ = Open();
  bool complete_ = true;

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is declared.
#define MOE_SYMBOL(member, name) decltype(&(name)) member = Find<decltype(&(name))>(#name)
  MOE_SYMBOL(create, cublasLtCreate);
  MOE_SYMBOL(destroy, cublasLtDestroy);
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
  return Unavailable("cuBLASLt failed: ", Library::Get()->describe_status(status));
}

// cuBLAS is column-major, so it sees every matrix transposed, and is asked for the second operand
// times the first.
struct Form {
  std::string_view op;
  cublasOperation_t of_second;
  cublasOperation_t of_first;

  bool sums_rows() const { return of_first == CUBLAS_OP_T; }
};
constexpr Form kForms[] = {{"linear", CUBLAS_OP_T, CUBLAS_OP_N},
                           {"linear_input_grad", CUBLAS_OP_N, CUBLAS_OP_N},
                           {"linear_weight_grad", CUBLAS_OP_N, CUBLAS_OP_T}};

// Both operands must have one type, so the f32 gradient of logits is rounded into the workspace.
int64_t NarrowedBytes(const Tensor& first, const Tensor& second) {
  return first.dtype == second.dtype
             ? 0
             : RoundUp(first.dims.Count() * SizeOf(second.dtype), kBufferAlignment);
}

struct Descriptors {
  Status Describe(const Form& form, const Tensor& first, const Tensor& second, const Tensor& y) {
    const Library& lt = *Library::Get();
    const auto layout = [&](cublasLtMatrixLayoutOpaque_t& matrix, DType dtype, const Dims& dims) {
      return CheckLt(lt.init_layout(&matrix, sizeof matrix,
                                    dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_16BF, dims[1],
                                    dims[0], dims[1]));
    };
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, cublasOperation_t operation) {
      return CheckLt(lt.set_product(&product, attribute, &operation, sizeof operation));
    };
    MOE_RETURN_IF_ERROR(
        CheckLt(lt.init_product(&product, sizeof product, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    MOE_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSA, form.of_second));
    MOE_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSB, form.of_first));
    MOE_RETURN_IF_ERROR(layout(weight, second.dtype, second.dims));
    MOE_RETURN_IF_ERROR(layout(input, second.dtype, first.dims));
    return layout(output, y.dtype, y.dims);
  }

  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t weight;
  cublasLtMatrixLayoutOpaque_t input;
  cublasLtMatrixLayoutOpaque_t output;
};

StatusOr<cublasLtMatmulHeuristicResult_t> Choose(cublasLtHandle_t handle, Descriptors& d,
                                                 size_t workspace_bytes) {
  const Library& lt = *Library::Get();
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
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  MOE_RETURN_IF_ERROR(CheckLt(lt.choose(handle, &d.product, &d.weight, &d.input, &d.output,
                                        &d.output, &preference, 1, &best, &found)));
  if (found == 0) return Unsupported("cuBLASLt has no algorithm for this product");
  return best;
}

StatusOr<cublasLtMatmulHeuristicResult_t> ChooseFor(cublasLtHandle_t handle, const Chip& chip,
                                                    const Form& form, const Problem& problem) {
  const DeviceScope scope(chip.ordinal);
  if (problem.outputs[0].dtype == DType::kF32 &&
      NarrowedBytes(problem.inputs[0], problem.inputs[1]) > 0) {
    return Unsupported("rounding an operand would cost an f32 result its precision");
  }
  Descriptors descriptors;
  MOE_RETURN_IF_ERROR(
      descriptors.Describe(form, problem.inputs[0], problem.inputs[1], problem.outputs[0]));
  return Choose(handle, descriptors, kMaxWorkspaceBytes);
}

Status Multiply(cublasLtHandle_t handle, const Form& form,
                const cublasLtMatmulHeuristicResult_t& choice, float scale, const Queue& queue,
                const Call& call) {
  const Tensor& bias = call.inputs[2];
  const Tensor& y = call.outputs[0];
  Tensor first = call.inputs[0];
  // Rows that are not live must not reach a sum.
  if (form.sums_rows() && (first.live_count != nullptr || first.dims[0] == 0)) {
    return Check(PortableLinearWeightGrad(queue, call, scale), "launching a kernel");
  }
  if (y.dims[0] == 0) return OkStatus();
  const int64_t narrowed_bytes = NarrowedBytes(first, call.inputs[1]);
  if (narrowed_bytes > 0) {
    first.data = call.workspace;
    first.dtype = call.inputs[1].dtype;
    MOE_RETURN_IF_ERROR(Check(Narrow(queue, call.inputs[0], first), "launching a kernel"));
  }
  // Its own bias would have to be of the result's type, so the product is added to ours.
  if (bias.present()) MOE_RETURN_IF_ERROR(Check(RepeatRow(queue, bias, y), "launching a kernel"));
  const float beta = bias.present() ? 1 : 0;

  Descriptors d;
  MOE_RETURN_IF_ERROR(d.Describe(form, first, call.inputs[1], y));
  if (const int32_t target = queue.multiprocessors(); queue.spare > 0) {
    MOE_RETURN_IF_ERROR(CheckLt(Library::Get()->set_product(
        &d.product, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &target, sizeof target)));
  }
  const auto multiply = [&](const cublasLtMatmulAlgo_t& algorithm) {
    return Library::Get()->multiply(
        handle, &d.product, &scale, call.inputs[1].data, &d.weight, first.data, &d.input, &beta,
        y.data, &d.output, y.data, &d.output, &algorithm,
        static_cast<char*>(call.workspace) + narrowed_bytes, choice.workspaceSize, queue.stream);
  };
  const cublasStatus_t status = multiply(choice.algo);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) return CheckLt(status);
  // The choice was made for the bucket's rows, and an algorithm may refuse fewer.
  MOE_ASSIGN_OR_RETURN(const auto other, Choose(handle, d, choice.workspaceSize));
  return CheckLt(multiply(other.algo));
}

}  // namespace

std::vector<Variant> CublasLtVariants(const Chip& chip) {
  const DeviceScope scope(chip.ordinal);
  // The library asks the driver for the context, which a new thread has only after a runtime call.
  cudaFree(nullptr);
  const Library* lt = Library::Get();
  cublasLtHandle_t created = nullptr;
  if (lt == nullptr || lt->create(&created) != CUBLAS_STATUS_SUCCESS) {
    Log(Severity::kWarning,
        "libcublasLt.so.13 could not be started, so dense products take a slow kernel");
    return {};
  }
  const std::shared_ptr<cublasLtContext> handle(created, lt->destroy);
  std::vector<Variant> variants;
  for (const Form& form : kForms) {
    const auto supports = [=](const Problem& problem) {
      return ChooseFor(handle.get(), chip, form, problem).ok();
    };
    const auto prepare = [=](const Problem& problem) -> StatusOr<Kernel> {
      MOE_ASSIGN_OR_RETURN(const auto choice, ChooseFor(handle.get(), chip, form, problem));
      const auto scale = static_cast<float>(problem.attributes.Float("scale"));
      const auto launch = [=](Stream& stream, const Call& call) {
        return Multiply(handle.get(), form, choice, scale, CudaStream::QueueOf(stream).For(call),
                        call);
      };
      return Kernel{launch, NarrowedBytes(problem.inputs[0], problem.inputs[1]) +
                                static_cast<int64_t>(choice.workspaceSize)};
    };
    variants.push_back(
        {.op = form.op, .name = "cublaslt", .supports = supports, .prepare = prepare});
  }
  return variants;
}

}  // namespace moe::cuda
