// cuBLAS is column-major, so it sees every matrix transposed, and is asked for op(B) times op(A).

#include "ops/cuda/matmul/grouped_lt.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "ops/base/logging.h"
#include "ops/cuda/cublaslt.h"
#include "ops/cuda/lt_handle.h"
#include "ops/cuda/matmul/variants.h"
#include "ops/cuda/runtime.h"

namespace moe::cuda {
namespace {

using enum matmul::Operands;

constexpr size_t kMostGroupedWorkspace = size_t{32} << 20;
constexpr int kFirstBlackwell = 100;

// The library's functions, and its handle.
class GroupedLt {
 public:
  explicit GroupedLt(SymbolFinder find) : find_(std::move(find)) {}

  Status Start(int ordinal) {
    if (missing_ != nullptr) return Unsupported("cuBLASLt has no ", missing_);
    handle = LastingLtHandle(create, ordinal);
    return handle != nullptr ? OkStatus() : Unavailable("cuBLASLt could not be started");
  }
  Status Checked(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return OkStatus();
    return Unavailable("cuBLASLt's grouped product failed: ", describe_status(status));
  }

 private:
  template <typename Function>
  Function Look(const char* name) {
    void* const symbol = find_(name);
    if (symbol == nullptr) missing_ = name;
    return reinterpret_cast<Function>(symbol);
  }

  SymbolFinder find_;
  const char* missing_ = nullptr;

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is declared.
#define MOE_SYMBOL(member, name) decltype(&(name)) member = Look<decltype(&(name))>(#name)
  MOE_SYMBOL(create, cublasLtCreate);
  MOE_SYMBOL(describe_status, cublasLtGetStatusString);
  MOE_SYMBOL(init_product, cublasLtMatmulDescInit_internal);
  MOE_SYMBOL(set_product, cublasLtMatmulDescSetAttribute);
  MOE_SYMBOL(init_layout, cublasLtGroupedMatrixLayoutInit_internal);
  MOE_SYMBOL(init_preference, cublasLtMatmulPreferenceInit_internal);
  MOE_SYMBOL(set_preference, cublasLtMatmulPreferenceSetAttribute);
  MOE_SYMBOL(choose, cublasLtMatmulAlgoGetHeuristic);
  MOE_SYMBOL(multiply, cublasLtMatmul);
#undef MOE_SYMBOL
  cublasLtHandle_t handle = nullptr;
};

cudaDataType LtTypeOf(DType dtype) {
  if (IsFp8(dtype)) return dtype == DType::kE4M3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  if (dtype == DType::kF32) return CUDA_R_32F;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

// What the library is told beside the arrays.
struct GroupedForm {
  explicit GroupedForm(const Problem& problem)
      : form(matmul::FormOf(problem.attributes)),
        a(problem.inputs[kA].dtype),
        b(problem.inputs[kB].dtype),
        d(problem.outputs[0].dtype),
        own_factors(
            std::ranges::any_of(std::array{kAlpha, kBeta, kAScales, kBScales},
                                [&](int operand) { return problem.inputs[operand].present(); })) {}

  matmul::Form form;
  DType a, b, d;
  bool own_factors;  // Alpha or beta differs from group to group.
};

bool FitsGroupedLt(const Chip& chip, const Problem& problem) {
  const auto [form, a, b, d, own_factors] = GroupedForm(problem);
  const auto aligned = [](int64_t row, DType dtype) {
    return row > 0 && row * SizeOf(dtype) % 16 == 0;
  };
  const bool fp8 = IsFp8(a) && IsFp8(b) && (a == DType::kE4M3 || b == DType::kE4M3) &&
                   !form.transpose_a && form.transpose_b && !form.a_scaling.blocked &&
                   !form.b_scaling.blocked;
  const bool half = SizeOf(a) == 2 && a == b && (d == a || d == DType::kF32);
  const Tensor& c = problem.inputs[kC];
  return (fp8 || half) && problem.inputs[kA].present() && (!c.present() || c.dtype == d) &&
         (!own_factors || chip.capability >= kFirstBlackwell) &&
         aligned(form.transpose_a ? form.m : form.k, a) &&
         aligned(form.transpose_b ? form.k : form.n, b) && aligned(form.n, d);
}

struct GroupedDescriptors {
  Status Describe(const GroupedLt& lt, const GroupedForm& how, const LtArrays& arrays) {
    const matmul::Form& form = how.form;
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      return lt.Checked(lt.set_product(&product, attribute, &value, sizeof value));
    };
    // `rows` and `columns` are those of our row-major matrix.
    const auto layout = [&](cublasLtMatrixLayoutOpaque_t& described, DType dtype,
                            const int32_t* rows, const int32_t* columns, const int32_t* strides) {
      return lt.Checked(lt.init_layout(&described, sizeof described, LtTypeOf(dtype), form.groups,
                                       columns, rows, strides));
    };
    MOE_RETURN_IF_ERROR(
        lt.Checked(lt.init_product(&product, sizeof product, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    MOE_RETURN_IF_ERROR(
        set(CUBLASLT_MATMUL_DESC_TRANSA, form.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N));
    MOE_RETURN_IF_ERROR(
        set(CUBLASLT_MATMUL_DESC_TRANSB, form.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N));
    MOE_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE));
    if (how.own_factors) {
      MOE_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_ALPHA_BATCH_STRIDE, int64_t{1}));
      MOE_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_BETA_BATCH_STRIDE, int64_t{1}));
    }
    MOE_RETURN_IF_ERROR(form.transpose_a ? layout(a, how.a, arrays.k, arrays.m, arrays.a_stride)
                                         : layout(a, how.a, arrays.m, arrays.k, arrays.a_stride));
    MOE_RETURN_IF_ERROR(form.transpose_b ? layout(b, how.b, arrays.n, arrays.k, arrays.b_stride)
                                         : layout(b, how.b, arrays.k, arrays.n, arrays.b_stride));
    return layout(d, how.d, arrays.m, arrays.n, arrays.d_stride);
  }

  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t a, b, d;
};

StatusOr<cublasLtMatmulHeuristicResult_t> ChooseGrouped(const GroupedLt& lt,
                                                        const Problem& problem) {
  const GroupedForm how(problem);
  // The heuristic runs on the host, and so cannot read the arrays; it goes by the averages.
  std::vector<std::byte> unread(LtArrays::Bytes(how.form.groups));
  GroupedDescriptors described;
  MOE_RETURN_IF_ERROR(described.Describe(lt, how, {unread.data(), how.form}));

  cublasLtMatmulPreferenceOpaque_t preference;
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return lt.Checked(lt.set_preference(&preference, attribute, &value, sizeof value));
  };
  MOE_RETURN_IF_ERROR(lt.Checked(lt.init_preference(&preference, sizeof preference)));
  MOE_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostGroupedWorkspace));
  MOE_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    MOE_RETURN_IF_ERROR(prefer(operand, uint32_t{16}));
  }
  // The width of these experimental hints has changed between versions.
  const auto hint = [&](cublasLtMatmulPreferenceAttributes_t attribute, double size) {
    const auto average = static_cast<uint32_t>(std::clamp<double>(size, 1, matmul::kMaxSize));
    if (!prefer(attribute, average).ok()) prefer(attribute, int64_t{average}).IgnoreError();
  };
  const matmul::Averages averages = matmul::AveragesOf(problem);
  hint(CUBLASLT_MATMUL_PREF_GROUPED_DESC_D_AVERAGE_ROWS, averages.n);
  hint(CUBLASLT_MATMUL_PREF_GROUPED_DESC_D_AVERAGE_COLS, averages.m);
  hint(CUBLASLT_MATMUL_PREF_GROUPED_AVERAGE_REDUCTION_DIM, averages.k);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  MOE_RETURN_IF_ERROR(
      lt.Checked(lt.choose(lt.handle, &described.product, &described.b, &described.a, &described.d,
                           &described.d, &preference, 1, &best, &found)));
  if (found == 0) return Unsupported("cuBLASLt has no algorithm for this grouped product");
  return best;
}

Status MultiplyGroups(const GroupedLt& lt, const GroupedForm& how,
                      const cublasLtMatmulHeuristicResult_t& choice, const Queue& queue,
                      const LtArrays& arrays, void* workspace) {
  GroupedDescriptors described;
  MOE_RETURN_IF_ERROR(described.Describe(lt, how, arrays));
  const void* alpha = how.own_factors ? static_cast<const void*>(arrays.alpha_of) : arrays.alpha;
  const void* beta = how.own_factors ? static_cast<const void*>(arrays.beta_of) : arrays.beta;
  return lt.Checked(
      lt.multiply(lt.handle, &described.product, alpha, static_cast<const void*>(arrays.b),
                  &described.b, static_cast<const void*>(arrays.a), &described.a, beta,
                  static_cast<const void*>(arrays.c), &described.d, static_cast<void*>(arrays.d),
                  &described.d, &choice.algo, workspace, choice.workspaceSize, queue.stream));
}

StatusOr<Kernel> PrepareGroupedLt(const GroupedChooser& choose, const Problem& problem) {
  MOE_ASSIGN_OR_RETURN(const GroupedMultiplier multiplier, choose(problem));
  const matmul::Form form = matmul::FormOf(problem.attributes);
  const int64_t array_bytes = LtArrays::Bytes(form.groups);
  const auto product = [=](const Queue& queue, const Call&, const MatmulOperands& op,
                           std::byte* scratch) {
    const LtArrays arrays(scratch, form);
    if (const cudaError_t error = DescribeGroups(queue, op, arrays)) return error;
    const Status queued = multiplier.multiply(queue, arrays, scratch + array_bytes);
    if (queued.ok()) return cudaSuccess;
    Log(Severity::kWarning, queued.message());
    return cudaErrorNotSupported;
  };
  return MatmulKernel(problem, product, kPortableMatmulTile,
                      array_bytes + multiplier.workspace_bytes);
}

}  // namespace

GroupedChooser GroupedLtChooser(const Chip& chip, SymbolFinder find) {
  struct Lazy {
    std::once_flag once;
    std::unique_ptr<GroupedLt> lt;
    Status started;
  };
  return [chip, find = std::move(find),
          lazy = std::make_shared<Lazy>()](const Problem& problem) -> StatusOr<GroupedMultiplier> {
    if (!FitsGroupedLt(chip, problem))
      return Unsupported("cuBLASLt does not take this grouped product");
    const DeviceScope scope(chip.ordinal);
    std::call_once(lazy->once, [&] {
      const BesideCaptures beside;
      lazy->lt = std::make_unique<GroupedLt>(find);
      lazy->started = lazy->lt->Start(chip.ordinal);
    });
    MOE_RETURN_IF_ERROR(lazy->started);
    MOE_ASSIGN_OR_RETURN(const auto choice, ChooseGrouped(*lazy->lt, problem));
    const auto multiply = [lazy, choice, how = GroupedForm(problem)](
                              const Queue& queue, const LtArrays& arrays, void* workspace) {
      return MultiplyGroups(*lazy->lt, how, choice, queue, arrays, workspace);
    };
    return GroupedMultiplier{multiply, static_cast<int64_t>(choice.workspaceSize)};
  };
}

Variant GroupedLtVariant(const Chip& chip, SymbolFinder find) {
  const GroupedChooser choose = GroupedLtChooser(chip, std::move(find));
  // 13.2 has the call too, but gets an empty sum wrong.
  const Library least{LeastCublasLt().name, Version(13, chip.capability < kFirstBlackwell ? 4 : 3)};
  return {.op = matmul::kOp,
          .name = "cublaslt",
          .needs = {.least_capability = 90,
                    .most_capability = 110,
                    .libraries = {least},
                    .types = {DType::kBF16, DType::kF16}},
          .supports = [choose](const Problem& problem) { return choose(problem).ok(); },
          .prepare = std::bind_front(PrepareGroupedLt, choose)};
}

}  // namespace moe::cuda
