#include <limits>

#include "engine/api/boundary.h"
#include "engine/api/graph_draft.h"
#include "engine/api/handles.h"
#include "graph/passes/serving.h"
#include "serialization/hub/byte_tokenizer.h"
#include "serialization/hub/companions.h"
#include "serialization/in_file.h"
#include "serialization/initial_weights.h"
#include "serialization/storable.h"

namespace moe::api {
namespace {

constexpr int64_t kDefaultContextLength = 2048;

// The logits of a model and of a router, and a gate, must stay f32 in any precision. A result that
// is also read as an activation cannot.
void KeepLogitsExact(Graph& graph) {
  std::vector<bool> exact(graph.values.size());
  std::vector<bool> rounded(graph.values.size());
  if (const ValueId logits = graph.Find("logits"); logits != kAbsent) exact[logits] = true;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      (node.op->inputs[i].element == Element::kF32 ? exact : rounded)[node.inputs[i]] = true;
    }
  }
  for (Node& node : graph.nodes) {
    if (node.Is("linear") && exact[node.outputs[0]] && !rounded[node.outputs[0]]) {
      node.attributes["f32_output"] = true;
    }
  }
}

Status DescribeLanguageModel(const moe_graph_finish_options& options, Checkpoint& checkpoint) {
  MOE_REQUIRE_ARRAY(options.stop_tokens, options.stop_token_count);
  const StatusOr<int64_t> vocabulary = VocabularyOf(checkpoint.graph);
  if (!vocabulary.ok()) {
    const bool meant =
        options.context_length != 0 || options.tokenizer != nullptr || options.stop_token_count > 0;
    return meant ? Within("the graph is not a language model", vocabulary.status()) : OkStatus();
  }
  // What generating would refuse is better found before the model is trained.
  Graph served = checkpoint.graph;
  MOE_RETURN_IF_ERROR(PrepareForServing(served).status());

  const std::span stops(options.stop_tokens, options.stop_token_count);
  for (const int32_t id : stops) {
    MOE_REQUIRE(id >= 0 && id < *vocabulary, "stop token ", id, " is outside the vocabulary of ",
                *vocabulary);
  }
  checkpoint.metadata["stop_tokens"] = std::vector<int64_t>(stops.begin(), stops.end());
  checkpoint.metadata["context_length"] =
      options.context_length != 0 ? options.context_length : kDefaultContextLength;
  if (options.tokenizer == nullptr) {
    hub::AddByteTokenizer(checkpoint, *vocabulary);
    return OkStatus();
  }
  MOE_ASSIGN_OR_RETURN(std::string text,
                       InFile(options.tokenizer, hub::ReadText(options.tokenizer)));
  hub::KeepBlob(checkpoint, hub::kTokenizerFile, std::move(text));
  return InFile(options.tokenizer, hub::CheckTokenizerFiles(checkpoint));
}

Status GiveWeights(const moe_graph& draft, const moe_graph_finish_options& options,
                   Checkpoint& checkpoint) {
  MOE_REQUIRE(options.deviation >= 0 && options.deviation <= std::numeric_limits<float>::max(),
              "deviation is ", options.deviation, ", expected a finite number above 0");
  for (const auto& [id, start] : draft.starts) {
    const Value& parameter = checkpoint.graph.values[id];
    StoredTensor& tensor = checkpoint.tensors[parameter.name];
    if (start.values != nullptr) {
      tensor.pieces = {{DType::kF32, std::as_bytes(std::span(*start.values))}};
      checkpoint.storage.push_back(start.values);
    } else {
      tensor = NormalTensor(options.seed, parameter.name, parameter.type.dims.Count(), start.mean,
                            start.deviation);
    }
  }
  InitialiseMissing(checkpoint, options.seed,
                    options.deviation != 0 ? options.deviation : kDefaultDeviation);
  return OkStatus();
}

}  // namespace

extern "C" MOE_API moe_error* moe_graph_finish(const moe_graph* graph,
                                               const moe_graph_finish_options* options,
                                               moe_checkpoint** checkpoint) {
  return Produce(checkpoint, [&]() -> StatusOr<moe_checkpoint*> {
    MOE_REQUIRE_POINTER(graph);
    if (graph->out_of_memory) return OutOfMemory("out of memory while building the graph");
    MOE_RETURN_IF_ERROR(graph->status);
    MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_graph_finish_options", options));
    Checkpoint model;
    MOE_ASSIGN_OR_RETURN(model.graph, GraphBuilder(graph->builder).Finish());
    KeepLogitsExact(model.graph);
    MOE_RETURN_IF_ERROR(DescribeLanguageModel(given, model));
    MOE_RETURN_IF_ERROR(GiveWeights(*graph, given, model));
    MOE_RETURN_IF_ERROR(CheckStorable(model));
    return new moe_checkpoint(std::move(model));
  });
}

}  // namespace moe::api
