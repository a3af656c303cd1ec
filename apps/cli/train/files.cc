#include "cli/train/files.h"

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "cli/console.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/train/saved_run.h"

namespace moe::cli {
namespace {

bool HasContents(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) &&
         !std::filesystem::is_empty(path, ignored);
}

void KeepEarlierOutput(const TrainOptions& options) {
  if (options.resume || options.overwrite || !HasContents(options.output)) return;
  const Result<Checkpoint> earlier = Checkpoint::Open(options.output);
  const std::optional<TrainingState> state = earlier ? TrainingStateOf(*earlier) : std::nullopt;
  if (!state) throw Failure(options.output, " exists; pass --overwrite to replace it");
  throw Failure(options.output, " is a checkpoint at step ", state->steps,
                "; pass --resume to go on from it, or --overwrite to start again");
}

std::string OutlineOf(const CheckpointInfo& info) {
  return Cat(info.family.empty() ? "a graph" : info.family, " with ",
             Count(info.parameters, "parameter"), ", ", info.vocabulary, " ids and top-",
             info.top_k, " of ", Count(info.experts, "expert"));
}

// A resume needs no MODEL, which may have been left on another machine.
void RefuseAnotherModel(const TrainOptions& options, const CheckpointInfo& saved) {
  if (IsSameFile(options.model, options.output)) return;
  const std::optional<Checkpoint> model = OpenModelAtHand(options.model);
  if (!model) return;
  const CheckpointInfo given = model->info();
  // --bias-rate adds a parameter for each expert.
  if (given.family == saved.family && given.vocabulary == saved.vocabulary &&
      given.experts == saved.experts && given.top_k == saved.top_k &&
      std::abs(given.parameters - saved.parameters) <= saved.moe_layers * saved.experts) {
    return;
  }
  throw Failure("cannot resume ", options.output, " as ", options.model,
                ", which is another model: ", OutlineOf(given), ", against the checkpoint's ",
                OutlineOf(saved));
}

}  // namespace

const std::string& FileToResume(const TrainOptions& options) {
  return HasContents(options.output) ? options.output : options.model;
}

Checkpoint OpenStart(const TrainOptions& options) {
  if (!options.resume) return OpenModelOrNew(options.model, options.settings.seed);
  if (HasContents(options.output)) {
    Checkpoint checkpoint = Checkpoint::Open(options.output).value();
    RefuseAnotherModel(options, checkpoint.info());
    if (TrainingStateOf(checkpoint)) return checkpoint;
    throw Failure("cannot resume ", options.output,
                  ": it holds weights alone. To train it anew, "
                  "give it as MODEL and leave out --resume");
  }
  if (HasContents(options.model) && !IsConfig(options.model)) {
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
  KeepEarlierOutput(options);

  in_use.emplace_back(options.output);
  std::error_code ignored;
  if (!options.log || *options.log == "-" || std::filesystem::is_other(*options.log, ignored))
    return;
  CheckOutput("--log", *options.log, in_use);
}

}  // namespace moe::cli
