#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace moe {

// Limits that keep all size arithmetic far from overflow, and row indices within 32 bits.
inline constexpr int64_t kMaxExtent = int64_t{1} << 28;        // Of one axis.
inline constexpr int64_t kMaxElements = int64_t{1} << 38;      // Of a fixed value.
inline constexpr int64_t kMaxRowsPerSymbol = 32;               // The factor of an open axis.
inline constexpr int64_t kMaxOpenElements = int64_t{1} << 28;  // Of an open value at size 1.
inline constexpr int64_t kMaxTokens = int64_t{1} << 24;        // Of one step.
inline constexpr int64_t kMaxNameBytes = 256;

Status ValidateType(const TensorType& type);

// Checks a graph that nothing vouches for: names, sizes, indices, order, roles and attributes, and
// that every type is the one its shape rule gives. Each node's `op` must be set. Adds the
// attributes that a node leaves out, and lets nodes with equal ones share them.
Status Validate(Graph& graph);

// Validate, and that the graph is a logical one, as files hold: all floats f32, no derived op, no
// state, and no open size but the tokens.
Status ValidateLogical(Graph& graph);

// Gives every result the type that its shape rule gives, after a pass has changed an operand.
Status InferTypes(Graph& graph);

}  // namespace moe
