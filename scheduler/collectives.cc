#include "scheduler/collectives.h"

#include "ops/defs/collectives.h"
#include "ops/device/communicator.h"

namespace moe {
namespace {

int64_t Padded(const Tensor& tensor) { return RoundUp(tensor.bytes(), kBufferAlignment); }

// The transfers of one collective.
class Mover {
 public:
  explicit Mover(const Problem& problem)
      : op_(problem.op->name), team_(TeamOf(problem.attributes)) {}

  const Team& team() const { return team_; }

  Status Exchange(Stream& stream, const Call& call, int parts, const Urgency& urgency = {}) const {
    Transfer transfer = Begin(call, parts);
    transfer.urgency = urgency;
    transfer.send_counts = call.inputs[0].as<int32_t>();
    transfer.receive_counts = call.inputs[1].as<int32_t>();
    for (int i = 0; i < parts; ++i)
      transfer.parts[i] = BlocksOf(call.inputs[kFirstPayload + i].data, call.outputs[i], false);
    return call.communicator->Exchange(stream, transfer);
  }

  Status Move(Stream& stream, const Call& call, const void* send, const Tensor& received,
              bool broadcast) const {
    Transfer transfer = Begin(call, 1);
    transfer.parts[0] = BlocksOf(send, received, broadcast);
    return call.communicator->Exchange(stream, transfer);
  }

 private:
  Transfer Begin(const Call& call, int parts) const {
    Transfer transfer{.op = op_, .step = call.step, .part_count = parts};
    if (team_ != Team{call.communicator->size(), 1}) transfer.team = team_;
    return transfer;
  }

  // `received` has a block for each rank.
  Blocks BlocksOf(const void* send, const Tensor& received, bool broadcast) const {
    return {send, received.data, received.dims[0] / team_.size,
            received.columns() * SizeOf(received.dtype), broadcast};
  }

  std::string_view op_;
  Team team_;
};

// A kernel that works on blocks before or after a transfer.
StatusOr<Kernel> PrepareLocal(const Problem& collective, const Selector& kernels,
                              std::string_view op, Attributes attributes,
                              std::vector<Tensor> inputs, const Tensor& output) {
  attributes["blocks"] = collective.attributes.Int("ranks");
  Problem problem{FindOp(op), std::move(attributes), std::move(inputs), {output}};
  problem.activation = collective.activation;
  MOE_ASSIGN_OR_RETURN(const Choice choice, kernels.Select(problem));
  MOE_ASSIGN_OR_RETURN(Kernel kernel, choice.Prepare(problem));
  MOE_REQUIRE(kernel.workspace_bytes == 0, op, " has no workspace within a collective");
  return kernel;
}

// The workspace holds the blocks received.
StatusOr<Kernel> PrepareColumnGather(const Problem& problem, const Selector& kernels) {
  const Mover mover(problem);
  const auto blocks_of = [ranks = mover.team().size](const Tensor& x, void* workspace) {
    return Tensor{workspace, x.dtype, {ranks * x.dims[0], x.dims[1]}};
  };
  const Tensor largest = blocks_of(problem.inputs[0], nullptr);
  const Tensor& y = problem.outputs[0];
  MOE_ASSIGN_OR_RETURN(const Kernel join, PrepareLocal(problem, kernels, "join_blocks",
                                                       {{"columns", y.dims[1]}}, {largest}, y));
  // Streams keep a kernel by reference.
  const auto launch = [mover, blocks_of, join = std::make_shared<Kernel>(join)](
                          Stream& stream, const Call& call) -> Status {
    const Tensor& x = call.inputs[0];
    if (x.dims[0] == 0) return OkStatus();
    const Tensor blocks = blocks_of(x, call.workspace);
    MOE_RETURN_IF_ERROR(mover.Move(stream, call, x.data, blocks, /*broadcast=*/true));
    return stream.Launch(*join, {.inputs = {blocks}, .outputs = {call.outputs[0]}});
  };
  return Kernel{launch, largest.bytes()};
}

Kernel PrepareGatedDispatch(const Problem& problem) {
  const int parts = static_cast<int>(problem.op->outputs.size());
  const int experts = static_cast<int>(problem.attributes.Int("experts"));
  const auto launch = [=, mover = Mover(problem)](Stream& stream, const Call& call) {
    const Tensor& ids = call.inputs[kFirstPayload + parts];
    const Tensor& slots = call.inputs[kFirstPayload + parts + 1];
    return mover.Exchange(
        stream, call, parts,
        {ids.as<int32_t>(), static_cast<int>(ids.dims[1]), experts,
         static_cast<int32_t*>(call.workspace), call.gate.word, slots.as<int32_t>(), slots.rows()});
  };
  return {launch, (3 * problem.outputs[0].dims[0] + Urgency::kSpareWords) * SizeOf(DType::kI32)};
}

Status ShutGate(Stream& stream, const Call& call) {
  return stream.Fill(call.outputs[0].data, 0, call.outputs[0].bytes());
}

// Reduce-scatter and all-reduce. The workspace holds the blocks received, and then one block's sum
// or the blocks that columns are cut into.
class Reduction {
 public:
  static StatusOr<Kernel> Prepare(const Problem& problem, const Selector& kernels) {
    auto reduction = std::make_shared<Reduction>(problem);
    MOE_RETURN_IF_ERROR(reduction->PrepareKernels(problem, kernels));
    const Call sum = reduction->SumCall(problem.inputs[0], nullptr);
    const Tensor& second = reduction->share_columns_ > 0 ? sum.inputs[0] : sum.outputs[0];
    return Kernel{
        [reduction](Stream& stream, const Call& call) { return reduction->Queue(stream, call); },
        Padded(sum.inputs[0]) + Padded(second)};
  }

  explicit Reduction(const Problem& problem)
      : mover_(problem),
        ranks_(mover_.team().size),
        everyone_(problem.op->name == "all_reduce"),
        // Where the elements are sure to divide, each rank sums a share and hands it round.
        shared_(!everyone_ || problem.inputs[0].columns() % ranks_ == 0),
        share_columns_(problem.attributes.Int("axis") == 1 ? problem.outputs[0].dims[1] : 0) {}

 private:
  Status PrepareKernels(const Problem& problem, const Selector& kernels) {
    const Tensor& x = problem.inputs[0];
    const Call sum = SumCall(x, nullptr);
    if (share_columns_ > 0) {
      MOE_ASSIGN_OR_RETURN(split_, PrepareLocal(problem, kernels, "split_blocks",
                                                {{"columns", share_columns_}}, {x}, sum.inputs[0]));
    }
    if (problem.inputs.size() < 2 || !problem.inputs[1].present()) {
      MOE_ASSIGN_OR_RETURN(sums_.emplace_back(), PrepareLocal(problem, kernels, "sum_blocks", {},
                                                              {sum.inputs[0]}, sum.outputs[0]));
      return OkStatus();
    }
    // A share of an all-reduce may begin within a row of x, and so at any run of the bias.
    for (int64_t run = 0; run < (everyone_ && shared_ ? ranks_ : 1); ++run) {
      MOE_ASSIGN_OR_RETURN(sums_.emplace_back(),
                           PrepareLocal(problem, kernels, "biased_sum", {{"first_run", run}},
                                        {sum.inputs[0], problem.inputs[1]}, sum.outputs[0]));
    }
    return OkStatus();
  }

  Call SumCall(const Tensor& x, void* workspace) const {
    Dims block = {x.dims[0], x.columns()};
    if (share_columns_ > 0) {
      block[1] = share_columns_;
    } else if (shared_) {
      block[everyone_ ? 1 : 0] /= ranks_;
    }
    Call sum{.inputs = {Tensor{workspace, x.dtype, {ranks_ * block[0], block[1]}}},
             .outputs = {Tensor{nullptr, x.dtype, block}}};
    if (workspace != nullptr)
      sum.outputs[0].data = static_cast<std::byte*>(workspace) + Padded(sum.inputs[0]);
    return sum;
  }

  Status Queue(Stream& stream, const Call& call) const {
    const Tensor& x = call.inputs[0];
    if (x.dims[0] == 0) return OkStatus();
    void* const result = call.outputs[0].data;
    Call sum = SumCall(x, call.workspace);
    sum.inputs[1] = call.inputs[1];
    const void* send = x.data;
    if (share_columns_ > 0) {
      const Tensor blocks{sum.outputs[0].data, x.dtype, sum.inputs[0].dims};
      MOE_RETURN_IF_ERROR(stream.Launch(split_, {.inputs = {x}, .outputs = {blocks}}));
      send = blocks.data;
    }
    const bool hand_round = everyone_ && shared_;
    if (!hand_round) sum.outputs[0].data = result;
    MOE_RETURN_IF_ERROR(mover_.Move(stream, call, send, sum.inputs[0], /*broadcast=*/!shared_));
    const int64_t runs_before = mover_.team().IndexOf(call.communicator->rank()) * x.dims[0];
    MOE_RETURN_IF_ERROR(stream.Launch(sums_[runs_before % std::ssize(sums_)], sum));
    if (!hand_round) return OkStatus();
    return mover_.Move(stream, call, sum.outputs[0].data, {result, x.dtype, sum.inputs[0].dims},
                       /*broadcast=*/true);
  }

  Mover mover_;
  int64_t ranks_;
  bool everyone_;  // Gets the whole sum.
  bool shared_;
  int64_t share_columns_;  // When it is columns that are scattered.
  Kernel split_;
  std::vector<Kernel> sums_;
};

}  // namespace

StatusOr<Kernel> PrepareCollective(const Problem& problem, const Selector& kernels) {
  const OpDef* op = problem.op;
  if (op->name == "all_reduce" || op->name == "reduce_scatter")
    return Reduction::Prepare(problem, kernels);
  if (op->name == "gated_dispatch" || op->name == "carrying_dispatch")
    return PrepareGatedDispatch(problem);
  if (op->name == "shut_gate") return Kernel{ShutGate};
  const Mover mover(problem);
  if (op->name == "all_gather") {
    if (problem.attributes.Int("axis") == 1) return PrepareColumnGather(problem, kernels);
    return Kernel{[mover](Stream& stream, const Call& call) {
      return mover.Move(stream, call, call.inputs[0].data, call.outputs[0], /*broadcast=*/true);
    }};
  }
  return Kernel{
      [mover, parts = static_cast<int>(op->outputs.size())](Stream& stream, const Call& call) {
        return mover.Exchange(stream, call, parts);
      }};
}

}  // namespace moe
