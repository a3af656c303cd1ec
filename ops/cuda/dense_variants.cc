// linear and its gradients through cuBLASLt. It cannot follow a count on the device, so it computes
// every row up to the bound.

#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

using Form = DenseProduct::Form;

// The operands must have one type, so the f32 gradient of logits is rounded. And dead rows must not
// reach a sum over the rows, so both operands of that are copied with zeros in their place.
class DenseKernel {
 public:
  static StatusOr<Kernel> Prepare(const MultiplierChooser& choose, Form form,
                                  const Problem& problem) {
    const Tensor& first = problem.inputs[0];
    const Tensor& second = problem.inputs[1];
    DenseKernel kernel;
    kernel.form_ = form;
    kernel.scale_ = Float(problem, "scale");
    const DenseProduct product = kernel.ProductOf(first, second, problem.outputs[0]);
    if (form == Form::kWeightGrad || first.dtype != second.dtype) {
      kernel.first_bytes_ = BytesOf(product.first);
    }
    if (form == Form::kWeightGrad) kernel.second_bytes_ = BytesOf(product.second);
    MOE_ASSIGN_OR_RETURN(kernel.multiplier_, choose(product, problem.tile));
    return Kernel{kernel,
                  kernel.first_bytes_ + kernel.second_bytes_ + kernel.multiplier_.workspace_bytes};
  }

  Status operator()(Stream& stream, const Call& call) const {
    const Queue queue = CudaStream::QueueOf(stream).For(call);
    const Tensor& first = call.inputs[0];
    const Tensor& second = call.inputs[1];
    const Tensor& bias = call.inputs[2];
    const Tensor& y = call.outputs[0];
    if (first.dims[0] == 0) return y.dims[0] == 0 ? OkStatus() : stream.Fill(y.data, 0, y.bytes());

    DenseProduct product = ProductOf(first, second, y);
    auto* workspace = static_cast<std::byte*>(call.workspace);
    const auto copy = [&](const Tensor& source, Strided& operand, std::byte* place) {
      operand.data = place;
      return Launched(CopyLiveRows(queue, source, operand, {source.rows()}, DeadRows::kZeroed));
    };
    const bool masked = form_ == Form::kWeightGrad && first.live_count != nullptr;
    if (masked || first.dtype != second.dtype) {
      MOE_RETURN_IF_ERROR(copy(first, product.first, workspace));
    }
    if (masked) MOE_RETURN_IF_ERROR(copy(second, product.second, workspace + first_bytes_));
    // The library's bias would have to be of the result's type, so the product is added to ours.
    product.accumulate = bias.present();
    if (bias.present()) MOE_RETURN_IF_ERROR(Launched(RepeatRow(queue, bias, y)));
    return multiplier_.multiply(queue, product, workspace + first_bytes_ + second_bytes_);
  }

 private:
  static int64_t BytesOf(const Strided& matrix) {
    return RoundUp(matrix.rows * matrix.stride * SizeOf(matrix.dtype), kBufferAlignment);
  }

  DenseProduct ProductOf(const Tensor& first, const Tensor& second, const Tensor& y) const {
    DenseProduct product{form_, Strided::Of(first), Strided::Of(second), Strided::Of(y), scale_};
    if (first.dtype != second.dtype) {
      // The fastest kernels need rows that begin at multiples of 16 bytes.
      product.first.dtype = second.dtype;
      product.first.stride = RoundUp(product.first.columns, 8);
    }
    return product;
  }

  Form form_ = Form::kLinear;
  float scale_ = 1;
  // The workspace holds the copies, and then the multiplier's own.
  int64_t first_bytes_ = 0;
  int64_t second_bytes_ = 0;
  Multiplier multiplier_;
};

}  // namespace

void AddDenseVariants(KernelTable& table, const MultiplierChooser& cublaslt) {
  for (const auto& [op, form] :
       {std::pair("linear", Form::kLinear), std::pair("linear_input_grad", Form::kInputGrad),
        std::pair("linear_weight_grad", Form::kWeightGrad)}) {
    const auto prepare = std::bind_front(DenseKernel::Prepare, cublaslt, form);
    const auto supports = [=](const Problem& problem) { return prepare(problem).ok(); };
    table.Add({.op = op,
               .name = "cublaslt",
               .needs = {.libraries = {LeastCublasLt()}},
               .supports = supports,
               .prepare = prepare,
               .tiles = CublasLtTiles(),
               .writes_dead_rows = true});
  }
}

}  // namespace moe::cuda
