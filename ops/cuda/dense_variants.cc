// linear and its gradients through cuBLASLt. It cannot follow a count on the device, so it computes
// every row up to the bound.

#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

using Form = DenseProduct::Form;

Status Queued(cudaError_t error) { return Check(error, "launching a kernel"); }

// The operands must have one type, so the f32 gradient of logits is rounded. And dead rows must not
// reach a sum over the rows, so both operands of that are copied with zeros in their place.
class DenseKernel {
 public:
  static StatusOr<Kernel> Prepare(const MultiplierChooser& choose, Form form,
                                  const Problem& problem) {
    const Tensor& first = problem.inputs[0];
    const Tensor& second = problem.inputs[1];
    const auto copy_bytes = [&](const Tensor& operand) {
      return RoundUp(operand.dims.Count() * SizeOf(second.dtype), kBufferAlignment);
    };
    DenseKernel kernel;
    kernel.form_ = form;
    kernel.scale_ = Float(problem, "scale");
    if (form == Form::kWeightGrad || first.dtype != second.dtype) {
      kernel.first_bytes_ = copy_bytes(first);
    }
    if (form == Form::kWeightGrad) kernel.second_bytes_ = copy_bytes(second);
    MOE_ASSIGN_OR_RETURN(
        kernel.multiplier_,
        choose(kernel.ProductOf({nullptr, second.dtype, first.dims}, second, problem.outputs[0])));
    return Kernel{kernel,
                  kernel.first_bytes_ + kernel.second_bytes_ + kernel.multiplier_.workspace_bytes};
  }

  Status operator()(Stream& stream, const Call& call) const {
    const Queue queue = CudaStream::QueueOf(stream).For(call);
    Tensor first = call.inputs[0];
    Tensor second = call.inputs[1];
    const Tensor& bias = call.inputs[2];
    const Tensor& y = call.outputs[0];
    if (first.dims[0] == 0) return y.dims[0] == 0 ? OkStatus() : stream.Fill(y.data, 0, y.bytes());

    auto* workspace = static_cast<std::byte*>(call.workspace);
    const auto mask = [&](Tensor& operand, std::byte* place) {
      const Tensor source = std::exchange(operand, {place, second.dtype, operand.dims});
      return Queued(CopyLiveRows(queue, source, operand, {source.rows()}, DeadRows::kZeroed));
    };
    if (form_ == Form::kWeightGrad && first.live_count != nullptr) {
      MOE_RETURN_IF_ERROR(mask(first, workspace));
      MOE_RETURN_IF_ERROR(mask(second, workspace + first_bytes_));
    } else if (first.dtype != second.dtype) {
      first.data = workspace;
      first.dtype = second.dtype;
      MOE_RETURN_IF_ERROR(Queued(Narrow(queue, call.inputs[0], first)));
    }
    DenseProduct product = ProductOf(first, second, y);
    // The library's own bias would have to be of the result's type, so the product is added to
    // ours.
    product.accumulate = bias.present();
    if (bias.present()) MOE_RETURN_IF_ERROR(Queued(RepeatRow(queue, bias, y)));
    return multiplier_.multiply(queue, product, workspace + first_bytes_ + second_bytes_);
  }

 private:
  DenseProduct ProductOf(const Tensor& first, const Tensor& second, const Tensor& y) const {
    return {form_, Strided::Of(first), Strided::Of(second), Strided::Of(y), scale_};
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
  const Adder add(table);
  for (const auto& [op, form] :
       {std::pair("linear", Form::kLinear), std::pair("linear_input_grad", Form::kInputGrad),
        std::pair("linear_weight_grad", Form::kWeightGrad)}) {
    const auto prepare = std::bind_front(DenseKernel::Prepare, cublaslt, form);
    add(op, "cublaslt", [=](const Problem& problem) { return prepare(problem).ok(); }, prepare);
  }
}

}  // namespace moe::cuda
