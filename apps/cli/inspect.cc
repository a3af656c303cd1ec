#include <map>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/models.h"
#include "cli/progress_bar.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

template <typename... Parts>
void PrintRow(std::string_view label, const Parts&... parts) {
  Print(Left(label, 16), parts..., "\n");
}

// A row for each scheme.
void PrintQuantised(const Json& tensors) {
  std::map<std::string, int64_t> counts;
  for (const Json& tensor : tensors) {
    if (!tensor.contains("quantisation")) continue;
    const Json& how = tensor["quantisation"];
    const std::vector<int64_t> block = how["block_shape"];
    ++counts[Cat(Text(how["scheme"]), " (", Text(tensor["dtype"]), " in blocks of ",
                 block[block.size() - 2], " x ", block.back(), ")")];
  }
  for (const auto& [how, count] : counts) PrintRow("quantised", Count(count, "tensor"), ", ", how);
}

void PrintModel(const Json& model, const CheckpointInfo& info) {
  if (!info.family.empty()) PrintRow("family", info.family);
  PrintRow("parameters", info.parameters, " in ", Count(std::ssize(model["tensors"]), "tensor"),
           ", ", Bytes(info.stored_bytes));
  PrintQuantised(model["tensors"]);
  if (const int64_t moments = model["state"]["tensors"]; moments > 0) {
    PrintRow("optimiser state", Count(moments, "tensor"), ", ", Bytes(model["state"]["bytes"]));
  }
  if (info.vocabulary > 0) {
    PrintRow("vocabulary", info.vocabulary);
    PrintRow("context length", info.context_length);
    PrintRow(
        "MoE layers", info.moe_layers,
        info.experts > 0 ? Cat(", each top ", info.top_k, " of ", info.experts, " experts") : "");
  }
  for (const Json& input : model["inputs"]) {
    PrintRow("input", Text(input["name"]), " ", Text(input["type"]));
  }
  for (const Json& output : model["outputs"]) {
    PrintRow("output", Text(output["name"]), " ", Text(output["type"]));
  }
  for (const auto& [name, bytes] : model["files"].items())
    PrintRow("file", name, ", ", Bytes(bytes));
}

void PrintMemory(const Json& memory, const CheckpointInfo& info) {
  Print("\nmemory on ", Text(memory["device"]), " in ", Text(memory["dtype"]), "\n");
  const int64_t weights = memory["weight_bytes"];
  const int64_t experts = memory["expert_weight_bytes"];
  PrintRow("  weights", Bytes(weights),
           experts > 0 ? Cat(", ", Bytes(experts), " of experts") : "");
  if (info.vocabulary == 0) return;
  const int64_t cache = memory["cache_bytes"];
  const int64_t arena = memory["arena_bytes"];
  PrintRow("  KV cache", Bytes(memory["cache_bytes_per_token"]), " a token, ", Bytes(cache),
           " for the whole context");
  PrintRow("  temporaries", Bytes(arena));
  PrintRow("  in all", Bytes(weights + arena), " to ", Bytes(weights + arena + cache));
}

void PrintOps(const Json& model) {
  Print("\ngraph of ", Count(std::ssize(model["nodes"]), "node"), "\n");
  for (const auto& [op, count] : model["ops"].items()) PrintRow("  " + op, count);
}

}  // namespace

void Inspect(const InspectOptions& options) {
  const Checkpoint checkpoint = OpenModelOrConfig(options.model);
  if (options.verify) {
    const Result<void> verified = checkpoint.Verify(ProgressBar("verifying").AsCallback());
    if (!verified) throw Failure(options.model, ": ", verified.error().message());
    Note("every hash matches");
  }
  if (options.graph || options.dot) {
    Print(experimental::PrintGraph(checkpoint, options.dot).value());
    return;
  }
  const std::string description = experimental::Describe(checkpoint, options.target).value();
  if (options.json) {
    Print(description, "\n");
    return;
  }
  const Json model = Json::parse(description);
  PrintModel(model, checkpoint.info());
  PrintMemory(model["memory"], checkpoint.info());
  PrintOps(model);
}

}  // namespace moe::cli
