#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ops/defs/op_def.h"

namespace moe {

// An index into Graph::values. Passes append values and never renumber them, so an id means the
// same in a graph and in all that is derived from it.
using ValueId = int32_t;
inline constexpr ValueId kAbsent = -1;
// A node's operands or results. They are held inline, so that a pass over a large graph reads
// memory in order and allocates little.
using ValueIds = absl::InlinedVector<ValueId, 6>;
// Indices into Graph::nodes. With another inline size GCC 12 warns, wrongly, of array bounds.
using NodeList = absl::InlinedVector<int, 6>;

enum class Role : uint8_t {
  kInput,
  kOutput,
  kParameter,
  kTemporary,
  kState,  // Lives from step to step, and is updated in place.
};
std::string_view NameOf(Role role);

struct Value {
  std::string name;  // Unique; a temporary needs none.
  Role role = Role::kTemporary;
  TensorType type;
  // Set when it is no buffer of its own, but a part of another value: the rows that fall in one
  // chunk, or the bytes from an offset.
  ValueId whole = kAbsent;
  int chunk = 0;
  int64_t offset = 0;
};

enum class StreamKind : uint8_t { kCompute, kCollective };
inline constexpr int kStreamCount = 2;
std::string_view NameOf(StreamKind stream);

// Where a node stands in a training step. A schedule keeps close to this order, so that what a
// layer needs does not outlive it by much.
struct Stage {
  int index = 0;  // Of its layer, counted up through the forward pass and on through the backward.
  bool backward = false;
};

struct Node {
  const OpDef* op = nullptr;
  ValueIds inputs;  // One for each operand of the op; kAbsent for one left out.
  ValueIds outputs;
  Attributes attributes;
  StreamKind stream = StreamKind::kCompute;
  double occupancy = 1;    // See Problem.
  std::string_view label;  // What a plan calls it, if not by its op. Has static storage.
  int chunk = 0;
  Stage stage;
  // The word of a Gate. A collective raises it; another node follows that collective, and reads its
  // first operand as it arrives.
  ValueId gate = kAbsent;
  int expert_stride = 1;  // See Problem.

  // Never a collective, some of which share a logical op's name.
  bool Is(std::string_view name) const { return op->name == name && !op->collective; }
};

// Nodes stand in an order in which they can run, and each output or temporary is written once.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  DType activation = DType::kF32;

  ValueId Add(Value value);
  // For a pass that writes the nodes anew: leaves none, but room for them and some more.
  std::vector<Node> TakeNodes();
  // kAbsent when no value has that name.
  ValueId Find(std::string_view name) const;
  std::vector<ValueId> WithRole(Role role) const;
  // The value whose buffer holds `id`.
  ValueId Root(ValueId id) const { return values[id].whole == kAbsent ? id : values[id].whole; }
  // "%name", or "%12" for a value without one.
  std::string Label(ValueId id) const;

  // The types that `node`'s shape rule gives for its operands here.
  OutputTypes Infer(const Node& node) const;
  Problem ProblemOf(const Node& node, const Sizes& sizes) const;
};

// Who writes and who reads each value, as indices into Graph::nodes.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<int> producer;        // -1 for none.
  std::vector<NodeList> consumers;  // In order, and once for each operand.
};

}  // namespace moe
