#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {

void AddTune(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "tune", "Time the kernels on a model's shapes, and keep the quickest", Tune);
  experimental::TuneOptions& sizes = options.sizes;
  AddModel(command, options.model, kModelOrConfigHelp);
  AddCount(command, "--batch", sizes.batch,
           "Most sequences in decode. Default 64. With --train, rows of a pass. Default 8");
  AddCount(command, "--length", sizes.length, "Tokens of each. Default 1024, or 512 with --train");
  AddCount(command, "--chunk", sizes.chunk_tokens,
           "Most tokens in one run of a plan. Default 8192 on a GPU, 512 on a CPU", 1,
           kMaxStepTokens);
  command.add_flag("--train", sizes.train, "Tune a step of training instead")->excludes("--chunk");
  AddTrainedStep(command, sizes.recompute, sizes.fp8);
  command.add_flag("--json", options.json, "Print JSON");
  AddLoneTarget(command, options.target);
}

}  // namespace moe::cli
