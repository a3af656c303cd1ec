// head_loss and its gradient, in tiles of logits: for each block of rows, for each range of ids.
//
// All ranges but the first are equally wide. The first takes the rest of the vocabulary, and its
// products are widened to whole vectors with ids of the next range, which count for nothing there.
// So every matrix is aligned for the tensor cores, whatever the vocabulary.

#include <algorithm>
#include <array>

#include "ops/cuda/kernels/head_launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

// Each product of such a tile fills a large GPU, and is deep enough to hide the f32 sum that it
// reads and writes.
constexpr int64_t kTileRows = 8192;
constexpr int64_t kTileIds = 4096;
constexpr int64_t kIdGranule = 8;

// Null stays null, as it is while a kernel is being prepared.
void* Advanced(void* base, int64_t bytes) {
  return base == nullptr ? nullptr : static_cast<std::byte*>(base) + bytes;
}

Tensor BlockOf(const Tensor& whole, int64_t first, int64_t rows) {
  return {Advanced(whole.data, first * whole.columns() * SizeOf(whole.dtype)),
          whole.dtype,
          {rows, whole.columns()}};
}

class TiledHead {
 public:
  static StatusOr<Kernel> Prepare(const MultiplierChooser& choose, const Problem& problem) {
    TiledHead head(problem);
    Call call;
    std::ranges::copy(problem.inputs, call.inputs.begin());
    std::ranges::copy(problem.outputs, call.outputs.begin());
    int64_t library_bytes = 0;
    for (const int64_t first_id : {int64_t{0}, head.first_ids_}) {
      if (first_id == head.vocabulary_) break;
      const Step step = head.StepAt(call, 0, head.rows_, first_id);
      for (int i = 0; i < head.product_count_; ++i) {
        Multiplier& multiplier = head.multipliers_[first_id == 0 ? 0 : 1][i];
        MOE_ASSIGN_OR_RETURN(multiplier, choose(step.products[i], problem.tile));
        library_bytes = std::max(library_bytes, multiplier.workspace_bytes);
      }
    }
    return Kernel{head, head.own_bytes_ + library_bytes};
  }

  Status operator()(Stream& stream, const Call& call) const {
    const int64_t bound = call.inputs[x_].dims[0];
    if (const Tensor& sum = call.outputs[backward_ ? 1 : 0]; bound == 0 && sum.present()) {
      return stream.Fill(sum.data, 0, sum.bytes());
    }
    if (product_count_ > kDweight) {
      const Tensor& dweight = call.outputs[1];
      const Tensor padding = BlockOf(dweight, vocabulary_, dweight.dims[0] - vocabulary_);
      if (padding.bytes() > 0) MOE_RETURN_IF_ERROR(stream.Fill(padding.data, 0, padding.bytes()));
    }
    const Queue queue = CudaStream::QueueOf(stream).For(call);
    for (int64_t first = 0; first < bound; first += rows_) {
      for (int64_t id = 0; id < vocabulary_; id += id == 0 ? first_ids_ : kTileIds) {
        const Step step = StepAt(call, first, std::min(rows_, bound - first), id);
        MOE_RETURN_IF_ERROR(backward_ ? Backward(queue, call, step) : Forward(queue, call, step));
      }
    }
    return OkStatus();
  }

 private:
  enum Product : uint8_t { kLogits, kDx, kDweight };
  struct Step {
    LogitTile tile;
    std::array<DenseProduct, 3> products;

    bool ends_block() const { return tile.first_id + tile.ids == tile.shard.ids; }
  };

  explicit TiledHead(const Problem& problem)
      : backward_(problem.op->name == "head_loss_grad"),
        x_(backward_ ? 2 : 0),
        product_count_(backward_ ? 1 + static_cast<int>(problem.outputs.size()) : 1),
        scale_(Float(problem, "scale")),
        rows_(std::clamp<int64_t>(problem.inputs[x_].dims[0], 1, kTileRows)),
        shard_(HeadShard::Of(problem.attributes, problem.inputs[x_ + 1].dims[0])),
        vocabulary_(shard_.ids),
        first_ids_((vocabulary_ - 1) % kTileIds + 1) {
    const auto reserve = [&](int64_t columns, DType dtype) {
      return std::exchange(own_bytes_,
                           own_bytes_ + RoundUp(rows_ * columns * SizeOf(dtype), kBufferAlignment));
    };
    const Tensor& x = problem.inputs[x_];
    const int64_t stride = std::min(kTileIds, RoundUp(vocabulary_, kIdGranule));
    reserve(stride, DType::kF32);
    if (!backward_) {
      target_logits_ = reserve(1, DType::kF32);
      return;
    }
    dlogits_ = reserve(stride, x.dtype);
    dx_ = reserve(x.columns(), DType::kF32);
    if (product_count_ > kDweight) masked_x_ = reserve(x.columns(), x.dtype);
  }

  Step StepAt(const Call& call, int64_t first, int64_t rows, int64_t first_id) const {
    const Tensor* in = &call.inputs[x_];
    const int64_t ids = first_id == 0 ? first_ids_ : kTileIds;
    const int64_t stride = RoundUp(ids, kIdGranule);
    const int64_t columns = std::min(stride, vocabulary_);
    const Strided logits{call.workspace, DType::kF32, rows, columns, stride};
    const Tensor& log_sums = backward_ ? call.inputs[1] : call.outputs[1];
    const LogitTile tile{.logits = logits,
                         .block = {in[0].rows(), first},
                         .first_id = first_id,
                         .ids = ids,
                         .shard = shard_,
                         .targets = BlockOf(in[2], first, rows).as<int32_t>(),
                         .count = in[3].as<int32_t>(),
                         .log_sums = BlockOf(log_sums, first, rows).as<float>()};

    using enum DenseProduct::Form;
    Strided x = Strided::Of(BlockOf(in[0], first, rows));
    const Strided weight = Strided::Of(BlockOf(in[1], first_id, columns));
    const Strided dlogits{Advanced(call.workspace, dlogits_), x.dtype, rows, columns, stride};
    const Strided dx{Advanced(call.workspace, dx_), DType::kF32, rows, x.columns, x.columns};
    Step step{tile, {{{kLinear, x, weight, logits, scale_}}}};
    step.products[kDx] = {kInputGrad, dlogits, weight, dx, scale_, first_id > 0};
    if (product_count_ > kDweight) {
      if (in[0].live_count != nullptr) x.data = Advanced(call.workspace, masked_x_);
      const Strided dweight = Strided::Of(BlockOf(call.outputs[1], first_id, columns));
      step.products[kDweight] = {kWeightGrad, dlogits, x, dweight, scale_, first > 0};
    }
    return step;
  }

  Status Multiply(const Queue& queue, const Call& call, const Step& step, Product which) const {
    return multipliers_[step.tile.first_id == 0 ? 0 : 1][which].multiply(
        queue, step.products[which], Advanced(call.workspace, own_bytes_));
  }

  Status Forward(const Queue& queue, const Call& call, const Step& step) const {
    auto* target_logits = static_cast<float*>(Advanced(call.workspace, target_logits_));
    MOE_RETURN_IF_ERROR(Multiply(queue, call, step, kLogits));
    MOE_RETURN_IF_ERROR(Launched(AddToLogSums(queue, step.tile, target_logits)));
    if (!step.ends_block()) return OkStatus();
    return Launched(AddToLoss(queue, step.tile, target_logits, call.outputs[0].as<float>()));
  }

  Status Backward(const Queue& queue, const Call& call, const Step& step) const {
    const RowBlock& block = step.tile.block;
    const Tensor x = BlockOf(call.inputs[x_], block.first, step.tile.logits.rows);
    const DenseProduct& dx = step.products[kDx];
    MOE_RETURN_IF_ERROR(Multiply(queue, call, step, kLogits));
    MOE_RETURN_IF_ERROR(
        Launched(LogitTileGrad(queue, step.tile, call.inputs[0].as<float>(), dx.first)));
    MOE_RETURN_IF_ERROR(Multiply(queue, call, step, kDx));
    if (step.ends_block()) {
      const Strided rounded = Strided::Of(BlockOf(call.outputs[0], block.first, x.dims[0]));
      MOE_RETURN_IF_ERROR(Launched(
          CopyLiveRows(queue, {dx.y.data, DType::kF32, x.dims}, rounded, block, DeadRows::kKept)));
    }
    if (product_count_ <= kDweight) return OkStatus();
    // A dead row's gradient is zero, but zero times a NaN is not.
    if (step.tile.first_id == 0 && block.all.count != nullptr) {
      const Strided& masked = step.products[kDweight].second;
      MOE_RETURN_IF_ERROR(Launched(CopyLiveRows(queue, x, masked, block, DeadRows::kZeroed)));
    }
    return Multiply(queue, call, step, kDweight);
  }

  bool backward_;
  int x_;  // The index of the operands (x, weight, targets, count).
  int product_count_;
  float scale_;
  int64_t rows_;  // Of a block.
  HeadShard shard_;
  int64_t vocabulary_;  // Of the shard.
  int64_t first_ids_;

  // Offsets in the workspace, which begins with the logits and ends with the multipliers' own.
  int64_t target_logits_ = 0;
  int64_t dlogits_ = 0;
  int64_t dx_ = 0;
  int64_t masked_x_ = 0;
  int64_t own_bytes_ = 0;

  // For the first range and for the others, by Product.
  std::array<std::array<Multiplier, 3>, 2> multipliers_;
};

StatusOr<Multiplier> PortableMultiplier(const DenseProduct& /*like*/, std::string_view /*tile*/) {
  return Multiplier{[](const Queue& queue, const DenseProduct& product, void* /*workspace*/) {
    return Launched(PortableProduct(queue, product));
  }};
}

}  // namespace

void AddHeadVariants(KernelTable& table, const MultiplierChooser& cublaslt) {
  const Adder add(table);
  for (const char* op : {"head_loss", "head_loss_grad"}) {
    add(op, std::bind_front(TiledHead::Prepare, PortableMultiplier));
    const auto prepare = std::bind_front(TiledHead::Prepare, cublaslt);
    // A range may begin at any row of the weight, so each must be aligned.
    add.Needing({.libraries = {LeastCublasLt()}, .alignment = 16})(
        op, "cublaslt", [prepare](const Problem& problem) { return prepare(problem).ok(); },
        prepare, CublasLtTiles());
  }
}

}  // namespace moe::cuda
