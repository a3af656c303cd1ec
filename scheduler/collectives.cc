#include "scheduler/collectives.h"

#include "ops/defs/collectives.h"
#include "ops/device/communicator.h"

namespace moe {
namespace {

// `received` has a block for each rank.
Blocks BlocksOf(const void* send, const Tensor& received, int ranks, bool broadcast) {
  return {send, received.data, received.dims[0] / ranks,
          received.columns() * SizeOf(received.dtype), broadcast};
}

Status Exchange(const OpDef& op, Stream& stream, const Call& call) {
  Transfer transfer{.op = op.name,
                    .step = call.step,
                    .part_count = static_cast<int>(op.outputs.size()),
                    .send_counts = call.inputs[0].as<int32_t>(),
                    .receive_counts = call.inputs[1].as<int32_t>()};
  for (int i = 0; i < transfer.part_count; ++i) {
    transfer.parts[i] = BlocksOf(call.inputs[kFirstPayload + i].data, call.outputs[i],
                                 call.communicator->size(), false);
  }
  return call.communicator->Exchange(stream, transfer);
}

Status Move(const OpDef& op, Stream& stream, const Call& call, const void* send,
            const Tensor& received, bool broadcast) {
  const Blocks blocks = BlocksOf(send, received, call.communicator->size(), broadcast);
  return call.communicator->Exchange(stream, {op.name, call.step, {blocks}, 1});
}

// Reduce-scatter and all-reduce. The workspace holds the blocks received, one block's sum, and then
// the workspace of the kernel that adds them.
class Reduction {
 public:
  static StatusOr<Kernel> Prepare(const Problem& problem, const Selector& kernels) {
    auto reduction = std::make_shared<Reduction>();
    const Tensor& x = problem.inputs[0];
    const int64_t ranks = problem.attributes.Int("ranks");
    reduction->op_ = problem.op;
    reduction->everyone_ = problem.op->name == "all_reduce";
    // Where the elements are sure to divide, each rank sums a share and hands it round.
    reduction->shared_ = !reduction->everyone_ || x.columns() % ranks == 0;

    const Call largest = reduction->SumCall(x, ranks, nullptr);
    Problem sum{
        FindOp("sum_blocks"), {{"blocks", ranks}}, {largest.inputs[0]}, {largest.outputs[0]}};
    sum.activation = problem.activation;
    MOE_ASSIGN_OR_RETURN(const Choice choice, kernels.Select(sum));
    MOE_ASSIGN_OR_RETURN(reduction->sum_, choice.Prepare(sum));
    const int64_t bytes =
        Padded(sum.inputs[0]) + Padded(sum.outputs[0]) + reduction->sum_.workspace_bytes;
    return Kernel{
        [reduction](Stream& stream, const Call& call) { return reduction->Queue(stream, call); },
        bytes};
  }

 private:
  static int64_t Padded(const Tensor& tensor) { return RoundUp(tensor.bytes(), kBufferAlignment); }

  Call SumCall(const Tensor& x, int64_t ranks, void* workspace) const {
    Dims block = {x.dims[0], x.columns()};
    if (shared_) block[everyone_ ? 1 : 0] /= ranks;
    Call sum{.inputs = {Tensor{workspace, x.dtype, {ranks * block[0], block[1]}}},
             .outputs = {Tensor{nullptr, x.dtype, block}}};
    if (workspace != nullptr) {
      sum.outputs[0].data = static_cast<std::byte*>(workspace) + Padded(sum.inputs[0]);
      sum.workspace = sum.outputs[0].as<std::byte>() + Padded(sum.outputs[0]);
    }
    return sum;
  }

  Status Queue(Stream& stream, const Call& call) const {
    const Tensor& x = call.inputs[0];
    void* const result = call.outputs[0].data;
    Call sum = SumCall(x, call.communicator->size(), call.workspace);
    const bool hand_round = everyone_ && shared_;
    if (!hand_round) sum.outputs[0].data = result;
    MOE_RETURN_IF_ERROR(Move(*op_, stream, call, x.data, sum.inputs[0], /*broadcast=*/!shared_));
    MOE_RETURN_IF_ERROR(stream.Launch(sum_, sum));
    if (!hand_round) return OkStatus();
    return Move(*op_, stream, call, sum.outputs[0].data, {result, x.dtype, sum.inputs[0].dims},
                /*broadcast=*/true);
  }

  const OpDef* op_ = nullptr;
  bool everyone_ = false;  // Gets the whole sum.
  bool shared_ = false;
  Kernel sum_;
};

}  // namespace

StatusOr<Kernel> PrepareCollective(const Problem& problem, const Selector& kernels) {
  const OpDef* op = problem.op;
  if (op->name == "all_reduce" || op->name == "reduce_scatter")
    return Reduction::Prepare(problem, kernels);
  if (op->name == "all_gather") {
    return Kernel{[op](Stream& stream, const Call& call) {
      return Move(*op, stream, call, call.inputs[0].data, call.outputs[0], /*broadcast=*/true);
    }};
  }
  return Kernel{[op](Stream& stream, const Call& call) { return Exchange(*op, stream, call); }};
}

}  // namespace moe
