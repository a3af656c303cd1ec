#include <algorithm>
#include <cmath>
#include <optional>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/rank.h"
#include "cli/stopwatch.h"
#include "cli/trace_file.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

template <typename T>
bool AllOnes(const TensorView& tensor) {
  return std::ranges::all_of(tensor.values<T>(), [](T value) { return value == 1; });
}

// Tokenizers save a mask beside input_ids. One that hides nothing is harmless.
void DropMask(const Tensors& file, std::vector<NamedView>& inputs) {
  const TensorView* mask = file.Find("attention_mask");
  if (mask == nullptr) return;
  const TensorView* ids = file.Find("input_ids");
  if (ids != nullptr && !std::ranges::equal(mask->shape(), ids->shape())) {
    throw Failure("attention_mask does not have the shape of input_ids");
  }
  const bool ones = (mask->Is(kInt64) && AllOnes<int64_t>(*mask)) ||
                    (mask->Is(kInt32) && AllOnes<int32_t>(*mask)) ||
                    (mask->Is(kFloat32) && AllOnes<float>(*mask));
  if (!ones) {
    throw Failure("attention_mask is not all ones (bool, int32, int64 or f32); padding is not ",
                  "supported, so run sequences of different lengths apart");
  }
  std::erase_if(inputs, [](const NamedView& input) { return input.name == "attention_mask"; });
}

// `routing` of a language model, or `routing.N` of another graph.
void AddRouting(const Tensors& file, const std::string& path, std::vector<NamedView>& inputs) {
  const size_t before = inputs.size();
  for (const NamedView& view : file.views()) {
    if (view.name == "routing" || view.name.starts_with("routing.")) inputs.push_back(view);
  }
  if (inputs.size() == before) throw Failure(path, ": holds no routing; see --record-routing");
}

void CheckOutputs(const RunOptions& options) {
  std::vector<std::filesystem::path> in_use = FilesOf(options.model);
  in_use.emplace_back(options.input);
  if (options.replay_routing) in_use.emplace_back(*options.replay_routing);
  CheckOutput("--output", options.output, in_use);
  if (options.trace) CheckOutput("--trace", *options.trace, in_use);
}

void WarnIfNotFinite(const Tensors& results) {
  const TensorView* logits = results.Find("logits");
  if (logits == nullptr || !logits->Is(kFloat32)) return;
  int64_t count = 0;
  const std::span<const float> values = logits->values<float>();
  for (const float value : values) count += std::isfinite(value) ? 0 : 1;
  if (count == 0) return;
  Complain("warning: ", count, " of the ", values.size(), " logits are not finite; ",
           kVerifyAdvice);
}

void RunOnRank(const RunOptions& options, const Rank& rank, const Checkpoint& checkpoint) {
  rank.RequireOnAllOrNone("--record-routing", options.record_routing);
  rank.RequireOnAllOrNone("--replay-routing", options.replay_routing.has_value());
  rank.RequireOnAllOrNone("--trace", options.trace.has_value());
  if (rank.leads()) CheckOutputs(options);
  const Tensors given = experimental::ReadSafetensors(options.input).value();
  std::vector<NamedView> inputs = given.views();
  if (checkpoint.info().vocabulary > 0) DropMask(given, inputs);
  std::optional<Tensors> recorded;
  if (options.replay_routing) {
    recorded = experimental::ReadSafetensors(*options.replay_routing).value();
    AddRouting(*recorded, *options.replay_routing, inputs);
  }

  const Model model = rank.Load(checkpoint);
  TraceFile file(options.trace, model);
  const RoutingOptions routing = {.record = options.record_routing};
  const Stopwatch stopwatch;
  const Tensors results =
      (options.trace ? file.trace()->Run(inputs, routing) : model.Run(inputs, routing)).value();
  const double seconds = stopwatch.seconds();
  file.Write(rank);
  if (!rank.leads()) return;
  const InterruptScope whole_file;
  experimental::WriteSafetensors(options.output, results.views()).value();
  Note("ran in ", Fixed(seconds, 2), " s on ", rank.Place(model.device_name()), ", and wrote ",
       options.output);
  WarnIfNotFinite(results);
}

}  // namespace

void Run(const RunOptions& options) {
  OnEachRank(options, OpenModel, std::bind_front(RunOnRank, std::cref(options)));
}

}  // namespace moe::cli
