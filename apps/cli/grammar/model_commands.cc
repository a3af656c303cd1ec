#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"
#include "cli/outputs.h"

namespace moe::cli {

void AddRun(CLI::App& app) {
  auto [command, options] = AddCommand(app, "run", "Run a graph on named tensors", Run);
  command.footer(
      "A language model takes input_ids (int32 or int64, [batch, length]) and gives f32 logits.");
  AddModel(command, options.model);
  command.add_option("-i,--input", options.input, "Safetensors")->required()->type_name("FILE");
  AddOutput(command, options.output, "Safetensors");
  command.add_flag("--record-routing", options.record_routing,
                   "Add the chosen experts to the output, as `routing`");
  AddOptional(command, "--replay-routing", options.replay_routing,
              "Choose the experts that this earlier output recorded")
      ->type_name("FILE");
  AddTrace(command, options.trace);
  AddRanks(command, options);
  command.parse_complete_callback([&given = options] {
    if (!given.trace || !IsSameFile(*given.trace, given.output)) return;
    throw CLI::ValidationError("--trace and --output name the same file");
  });
}

void AddImport(CLI::App& app) {
  auto [command, options] = AddCommand(app, "import", "Convert a model to a .moe file", Import);
  command.add_option("SOURCE", options.source, kModelHelp)->required()->type_name("");
  AddOutput(command, options.output, "Appears whole or not at all");
  AddQuantize(command, options.quantisation,
              "Store the routed experts' weights in fp8, int8, int4 or mxfp4");
}

void AddInspect(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "inspect", "Show a model's sizes, graph and memory", Inspect);
  AddModel(command, options.model, kModelOrConfigHelp);
  command.add_flag("--json", options.json, "Print JSON, with every tensor and node");
  command.add_flag("--graph", options.graph, "Print the graph, a line a node")->excludes("--json");
  command.add_flag("--dot", options.dot, "Print the graph for Graphviz")
      ->excludes("--json", "--graph");
  command.add_flag("--verify", options.verify, "First check every hash of a .moe file");
  AddLoneTarget(command, options.target);
}

void AddPlan(CLI::App& app) {
  auto [command, options] = AddCommand(app, "plan", "Show the schedule of one step", Plan);
  AddModel(command, options.model, kModelOrConfigHelp);
  AddCount(command, "--tokens", options.plan.tokens,
           Cat("Rows of the step, on each rank. Default 1. At most ", kMaxStepTokens,
               ", and what\n4096 sequences of the model's context length hold"),
           1, kMaxStepTokens);
  command.add_flag("--decode", options.plan.decode,
                   "Each row is a sequence, not part of one prompt");
  command.add_flag("--train", options.plan.train, "A training step of the whole model")
      ->excludes("--decode");
  AddTrainedStep(command, options.plan.recompute, options.plan.fp8);
  command.add_flag("--json", options.json, "Print JSON");
  AddTarget(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.plan.ranks, "Plan for rank 0 of N, starting none",
                    1, kMaxRanks));
  AddSchedule(command, options.target, options.plan.link_bytes_per_second);
  ForRanks(AddAmount(command, "--link-latency", options.plan.link_latency_seconds, 1e-6,
                     "Of one exchange, in microseconds"),
           "US");
  command
      .add_flag("--predict", options.predict,
                "Print the cost model's times for 8 to 256 H100s, or CPUs with --device cpu")
      ->group("Ranks")
      ->excludes("--ranks", "--expert-ranks");
}

}  // namespace moe::cli
