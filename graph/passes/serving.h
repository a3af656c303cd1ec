#pragma once

#include <vector>

#include "graph/graph.h"

namespace moe {

// The values through which a step of a language model is fed and read.
struct ServingValues {
  ValueId input_ids;     // [tokens]
  ValueId positions;     // [tokens]
  ValueId table_starts;  // [tokens]
  ValueId page_table;    // [table_entries]
  ValueId sequences;     // [sequences, 2]
  ValueId output_rows;   // [outputs], the rows whose logits are wanted
  ValueId sampling;      // [outputs, kSamplingWords]
  ValueId logits;        // [outputs, vocabulary]
  ValueId next_tokens;   // [outputs]
  std::vector<ValueId> caches;
};

// The vocabulary of a graph that has the shape of a language model: the inputs `input_ids` and
// `positions` alone, and the one output `logits`, from a linear head. Otherwise an error says what
// it lacks.
StatusOr<int64_t> VocabularyOf(const Graph& graph);

// The index of the node that computes `logits`, or in a tensor team this rank's columns of them.
int HeadOf(const Graph& graph, const Uses& uses, ValueId logits);

// Turns a language model into its serving step: attention goes through a paged cache, the head
// sees only the wanted rows, and a sampler follows it.
StatusOr<ServingValues> PrepareForServing(Graph& graph);

// Of either kind of cache. Both ops begin with the same six operands.
bool IsPagedAttention(const Node& node);

// Promises paged attention that every sequence of a step has one token.
void SpecialiseForDecode(Graph& graph);

}  // namespace moe
