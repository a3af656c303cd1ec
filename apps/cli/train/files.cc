#include "cli/train/files.h"

#include <filesystem>
#include <vector>

#include "cli/console.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/train/saved_run.h"

namespace moe::cli {
namespace {

bool IsFile(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

void KeepResumable(const TrainOptions& options) {
  if (options.resume || options.overwrite || !IsFile(options.output)) return;
  const Result<Checkpoint> earlier = Checkpoint::Open(options.output);
  const std::optional<TrainingState> state = earlier ? TrainingStateOf(*earlier) : std::nullopt;
  if (!state) return;
  throw Failure(options.output, " is a checkpoint at step ", state->steps,
                "; pass --resume to go on from it, or --overwrite to start again");
}

}  // namespace

Checkpoint OpenStart(const TrainOptions& options) {
  if (!options.resume) return OpenModelOrNew(options.model, options.settings.seed);
  if (IsFile(options.output)) {
    Checkpoint checkpoint = Checkpoint::Open(options.output).value();
    if (TrainingStateOf(checkpoint)) return checkpoint;
    throw Failure("cannot resume ", options.output,
                  ": it holds weights alone. To train it anew, "
                  "give it as MODEL and leave out --resume");
  }
  if (IsFile(options.model) && !IsConfig(options.model)) {
    Checkpoint checkpoint = OpenModel(options.model);
    if (TrainingStateOf(checkpoint)) return checkpoint;
  }
  throw Failure("there is nothing to resume: ", options.output, " does not exist, and ",
                options.model, " is not a training checkpoint; leave out --resume to start");
}

void CheckTrainOutputs(const TrainOptions& options) {
  std::vector<std::filesystem::path> in_use = {options.data};
  if (options.eval_data) in_use.emplace_back(*options.eval_data);
  if (!options.resume || !IsSameFile(options.model, options.output)) {
    for (const std::filesystem::path& file : FilesOf(options.model)) in_use.push_back(file);
  }
  CheckOutput("--output", options.output, in_use);
  KeepResumable(options);

  in_use.emplace_back(options.output);
  std::error_code ignored;
  if (!options.log || *options.log == "-" || std::filesystem::is_other(*options.log, ignored))
    return;
  CheckOutput("--log", *options.log, in_use);
}

}  // namespace moe::cli
