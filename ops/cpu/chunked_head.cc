#include "ops/cpu/chunked_head.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "ops/defs/tensor/head_shard.h"

namespace moe::cpu {
namespace {

// What a chunk of logits, or a slice of the weight's gradient, should take at most.
constexpr int64_t kPieceFloats = int64_t{4} << 20;
// Each chunk reads the whole weight, so it needs this many rows to be worth that.
constexpr int64_t kRowGranule = 256;

Tensor F32Matrix(int64_t rows, int64_t columns, void* data = nullptr) {
  return {data, DType::kF32, {rows, columns}};
}

Tensor RowsOf(const Tensor& whole, int64_t first, int64_t rows) {
  Tensor part{whole.data, whole.dtype, whole.dims};
  if (first > 0) part.data = whole.as<std::byte>() + first * whole.columns() * SizeOf(whole.dtype);
  part.dims[0] = rows;
  return part;
}

class ChunkedHead {
 public:
  // `first` is the index of the operands (x, weight, targets, count).
  ChunkedHead(const Problem& problem, int first, const KernelTable& table, ThreadPool& pool)
      : table_(table),
        pool_(pool),
        activation_(problem.activation),
        scale_(problem.attributes.Float("scale")),
        shard_(HeadShard::Of(problem.attributes, problem.inputs[first + 1].dims[0])),
        vocabulary_(shard_.ids),
        hidden_(problem.inputs[first + 1].dims[1]),
        chunk_(std::clamp<int64_t>(problem.inputs[first].dims[0], 1,
                                   RoundUp(CeilDiv(kPieceFloats, vocabulary_), kRowGranule))),
        slice_(CeilDiv(vocabulary_, CeilDiv(vocabulary_ * hidden_, kPieceFloats))),
        logits_(Reserve(chunk_ * vocabulary_)),
        targets_(Reserve(chunk_)) {}

  int64_t workspace_bytes() const { return own_bytes_ + kernel_bytes_; }

  Status PrepareLoss(const Problem& problem) {
    const auto& in = problem.inputs;
    MOE_RETURN_IF_ERROR(PrepareLogits(in[0], in[1]));
    return Prepare(entropy_, "cross_entropy", {},
                   {F32Matrix(chunk_, vocabulary_), RowsOf(in[2], 0, chunk_), in[3]},
                   {problem.outputs[0], F32Matrix(chunk_, 1)});
  }

  Status Loss(Stream& stream, const Call& call) const {
    const auto& in = call.inputs;
    const Tensor& loss = call.outputs[0];
    const int64_t live = in[0].rows().Live();
    double sum = 0;
    for (int64_t first = 0; first < live; first += chunk_) {
      const int64_t rows = std::min(chunk_, live - first);
      const Tensor logits = F32Matrix(rows, vocabulary_, At(call, logits_));
      const Tensor targets = RowsOf(in[2], first, rows);
      const Tensor log_sums = RowsOf(call.outputs[1], first, rows);
      MOE_RETURN_IF_ERROR(
          Run(linear_, stream, call, {{RowsOf(in[0], first, rows), Unpadded(in[1])}, {logits}}));
      MOE_RETURN_IF_ERROR(Run(entropy_, stream, call,
                              {{logits, OwnTargets(call, targets), in[3]}, {loss, log_sums}}));
      for (int64_t row = 0; row < rows; ++row) {
        const int32_t target = targets.as<int32_t>()[row];
        if (!shard_.Holds(target)) continue;
        sum += double{log_sums.as<float>()[row]} -
               logits.as<float>()[row * vocabulary_ + target - shard_.first];
      }
    }
    *loss.as<float>() = static_cast<float>(sum / Divisor(in[3]));
    return OkStatus();
  }

  Status PrepareGradient(const Problem& problem) {
    const auto& in = problem.inputs;
    const Tensor x = RowsOf(in[2], 0, chunk_);
    const Tensor logits = F32Matrix(chunk_, vocabulary_);
    dlogits_ = Reserve(chunk_ * vocabulary_);
    MOE_RETURN_IF_ERROR(PrepareLogits(in[2], in[3]));
    MOE_RETURN_IF_ERROR(
        Prepare(entropy_, "cross_entropy_grad", {},
                {in[0], F32Matrix(chunk_, 1), logits, RowsOf(in[4], 0, chunk_), in[5]}, {logits}));
    MOE_RETURN_IF_ERROR(Prepare(input_grad_, "linear_input_grad", {{"scale", scale_}},
                                {logits, Unpadded(in[3])}, {x}));
    if (problem.attributes.Bool("frozen")) return OkStatus();
    part_ = Reserve(slice_ * hidden_);
    return Prepare(weight_grad_, "linear_weight_grad", {{"scale", scale_}, {"f32_output", true}},
                   {F32Matrix(chunk_, slice_), x}, {F32Matrix(slice_, hidden_)});
  }

  Status Gradient(Stream& stream, const Call& call) const {
    const auto& in = call.inputs;
    const Tensor& dweight = call.outputs[1];
    if (dweight.present()) std::fill_n(dweight.as<float>(), dweight.dims.Count(), 0);
    const int64_t live = in[2].rows().Live();
    for (int64_t first = 0; first < live; first += chunk_) {
      const int64_t rows = std::min(chunk_, live - first);
      const auto of = [&](const Tensor& whole) { return RowsOf(whole, first, rows); };
      const Tensor logits = F32Matrix(rows, vocabulary_, At(call, logits_));
      const Tensor dlogits = F32Matrix(rows, vocabulary_, At(call, dlogits_));
      const Tensor weight = Unpadded(in[3]), targets = OwnTargets(call, of(in[4]));
      MOE_RETURN_IF_ERROR(Run(linear_, stream, call, {{of(in[2]), weight}, {logits}}));
      MOE_RETURN_IF_ERROR(
          Run(entropy_, stream, call, {{in[0], of(in[1]), logits, targets, in[5]}, {dlogits}}));
      // Takes back what a stand-in has added as a target.
      for (int64_t row = 0; row < rows; ++row) {
        const int32_t target = in[4].as<int32_t>()[first + row];
        if (!shard_.Counts(target) || shard_.Holds(target)) continue;
        const int64_t at = row * vocabulary_;
        const float chance = std::exp(logits.as<float>()[at] - in[1].as<float>()[first + row]);
        dlogits.as<float>()[at] = static_cast<float>(*in[0].as<float>() * chance / Divisor(in[5]));
      }
      MOE_RETURN_IF_ERROR(
          Run(input_grad_, stream, call, {{dlogits, weight}, {of(call.outputs[0])}}));
      if (dweight.present()) MOE_RETURN_IF_ERROR(AddToWeight(stream, call, dlogits, of(in[2])));
    }
    return OkStatus();
  }

 private:
  // Gives an offset in the workspace.
  int64_t Reserve(int64_t floats) {
    const int64_t offset = own_bytes_;
    own_bytes_ += RoundUp(floats * SizeOf(DType::kF32), kBufferAlignment);
    return offset;
  }
  static void* At(const Call& call, int64_t offset) {
    return static_cast<std::byte*>(call.workspace) + offset;
  }

  static double Divisor(const Tensor& count) { return std::max(*count.as<int32_t>(), 1); }
  Tensor Unpadded(const Tensor& weight) const { return RowsOf(weight, 0, vocabulary_); }

  // As the shard numbers them. Its first id stands in for a target that another shard holds, so
  // that the row counts.
  Tensor OwnTargets(const Call& call, const Tensor& targets) const {
    const Tensor own{At(call, targets_), DType::kI32, targets.dims};
    std::transform(targets.as<int32_t>(), targets.as<int32_t>() + targets.dims[0],
                   own.as<int32_t>(), [&](int32_t target) {
                     if (shard_.Holds(target)) return static_cast<int32_t>(target - shard_.first);
                     return shard_.Counts(target) ? 0 : -1;
                   });
    return own;
  }

  Status Prepare(Kernel& kernel, std::string_view op, Attributes attributes,
                 std::vector<Tensor> inputs, std::vector<Tensor> outputs) {
    Problem problem{FindOp(op), std::move(attributes), std::move(inputs), std::move(outputs)};
    problem.activation = activation_;
    const Variant* variant = table_.Part(problem);
    if (variant == nullptr) return Unsupported("this device has no kernel for ", op);
    MOE_ASSIGN_OR_RETURN(kernel, variant->prepare(problem));
    kernel_bytes_ = std::max(kernel_bytes_, kernel.workspace_bytes);
    return OkStatus();
  }

  Status PrepareLogits(const Tensor& x, const Tensor& weight) {
    return Prepare(linear_, "linear", {{"scale", scale_}, {"f32_output", true}},
                   {RowsOf(x, 0, chunk_), Unpadded(weight), {}}, {F32Matrix(chunk_, vocabulary_)});
  }

  Status Run(const Kernel& kernel, Stream& stream, const Call& outer, Call call) const {
    call.workspace = At(outer, own_bytes_);
    return kernel.launch(stream, call);
  }

  // Goes by slices of the vocabulary, so that no second gradient of the whole weight is needed. The
  // last slice is moved back to fit, and adds only what the others have not.
  Status AddToWeight(Stream& stream, const Call& call, const Tensor& dlogits,
                     const Tensor& x) const {
    const Tensor part = F32Matrix(slice_, hidden_, At(call, part_));
    for (int64_t done = 0; done < vocabulary_; done += slice_) {
      const int64_t first = std::min(done, vocabulary_ - slice_);
      Tensor dy = dlogits;
      if (slice_ < vocabulary_) {
        dy = F32Matrix(x.dims[0], slice_, At(call, logits_));  // The logits have served.
        pool_.Run(x.dims[0], [&](int64_t row, int) {
          std::copy_n(dlogits.as<float>() + row * vocabulary_ + first, slice_,
                      dy.as<float>() + row * slice_);
        });
      }
      MOE_RETURN_IF_ERROR(Run(weight_grad_, stream, call, {{dy, x}, {part}}));
      pool_.Run(first + slice_ - done, [&](int64_t row, int) {
        float* sums = call.outputs[1].as<float>() + (done + row) * hidden_;
        const float* terms = part.as<float>() + (done - first + row) * hidden_;
        std::transform(sums, sums + hidden_, terms, sums, std::plus());
      });
    }
    return OkStatus();
  }

  const KernelTable& table_;
  ThreadPool& pool_;
  DType activation_;
  double scale_;
  HeadShard shard_;
  int64_t vocabulary_;  // Of the shard.
  int64_t hidden_;
  int64_t chunk_;  // Rows of x.
  int64_t slice_;  // Rows of the weight.

  // The workspace holds these four, and then that of the kernels.
  int64_t own_bytes_ = 0;
  int64_t kernel_bytes_ = 0;
  int64_t logits_;
  int64_t targets_;
  int64_t dlogits_ = 0;
  int64_t part_ = 0;

  Kernel linear_;
  Kernel entropy_;
  Kernel input_grad_;
  Kernel weight_grad_;
};

}  // namespace

void AddChunkedHeadVariants(KernelTable& table, ThreadPool& pool) {
  const auto add = [&](std::string_view op, int first, auto prepare, auto run) {
    const auto bind = [=, &table, &pool](const Problem& problem) -> StatusOr<Kernel> {
      const auto head = std::make_shared<ChunkedHead>(problem, first, table, pool);
      MOE_RETURN_IF_ERROR(std::invoke(prepare, *head, problem));
      return Kernel{std::bind_front(run, head), head->workspace_bytes()};
    };
    // Named for the kernels that it is made of, so that a policy leaves out both or neither.
    Variant variant{.op = op, .name = "highway"};
    variant.prepare = bind;  // Apart, since GCC 12 frees the needs twice if an initialiser throws.
    table.Add(std::move(variant));
  };
  add("head_loss", 0, &ChunkedHead::PrepareLoss, &ChunkedHead::Loss);
  add("head_loss_grad", 2, &ChunkedHead::PrepareGradient, &ChunkedHead::Gradient);
}

}  // namespace moe::cpu
