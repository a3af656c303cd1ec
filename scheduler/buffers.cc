#include "scheduler/buffers.h"

namespace moe {
namespace {

template <typename Visit>
void ForEachTemporary(Step& step, Visit visit) {
  for (std::vector<Operand>* operands : {&step.inputs, &step.outputs}) {
    for (Operand& operand : *operands) {
      if (operand.value != kAbsent && operand.region.slot == kArena) visit(operand);
    }
  }
  if (step.gate.value != kAbsent) visit(step.gate);
}

}  // namespace

Buffers::Buffers(const Graph& graph, const Sizes& sizes, bool keep_buffers)
    : buffers_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    const auto count = [&](ValueId id, bool written) {
      if (id == kAbsent) return;
      Buffer& buffer = buffers_[graph.Root(id)];
      if (buffer.uses_left++ == 0) buffer.bytes = graph.values[graph.Root(id)].type.Bytes(sizes);
      buffer.kept |=
          keep_buffers && node.op->collective && (written || !IsFloat(graph.values[id].type.dtype));
    };
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      count(node.inputs[i], node.op->inputs[i].updated);
    }
    for (const ValueId id : node.outputs) count(id, true);
    count(node.gate, false);
  }
}

void Buffers::Place(Step& step, int node, const Clock& after) {
  const auto allocate = [&](Buffer& buffer) {
    if (buffer.offset < 0) {
      buffer.offset = arena_.Allocate(buffer.bytes, step.stream, buffer.kept ? kStart : after);
    }
    return buffer.offset;
  };
  const auto finish_use = [&](Buffer& buffer) {
    buffer.last_use[static_cast<int>(step.stream)] = node;
    if (--buffer.uses_left == 0 && !buffer.kept)
      arena_.Release(buffer.offset, buffer.bytes, buffer.last_use);
  };
  ForEachTemporary(
      step, [&](Operand& operand) { operand.region.offset += allocate(buffers_[operand.value]); });
  if (const int64_t bytes = step.kernel.workspace_bytes; bytes > 0) {
    Buffer workspace{.bytes = bytes, .uses_left = 1};
    step.workspace = {kArena, allocate(workspace), bytes};
    finish_use(workspace);
  }
  ForEachTemporary(step, [&](const Operand& operand) { finish_use(buffers_[operand.value]); });
}

int64_t Buffers::awaited_bytes() const {
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers_) {
    if (buffer.offset >= 0 && buffer.uses_left > 0) bytes += buffer.bytes;
  }
  return bytes;
}

}  // namespace moe
