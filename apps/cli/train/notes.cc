#include "cli/train/notes.h"

#include <string>
#include <string_view>

#include "cli/console.h"
#include "cli/outputs.h"
#include "cli/train/files.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

void NoteIgnoredConfig(const Checkpoint& checkpoint) {
  const Result<std::string> ignored = experimental::IgnoredTrainingSettings(checkpoint);
  if (!ignored || ignored->empty()) return;
  const bool balances = ignored->find("router_aux_loss_coef") != std::string::npos;
  Complain("note: training ignores the config's ", *ignored,
           balances ? Cat("; a --balance-loss of ", checkpoint.info().top_k,
                          " times router_aux_loss_coef has about its effect")
                    : "");
}

}  // namespace

void NoteSurprises(const TrainOptions& options, const TrainSettings& settings,
                   const Checkpoint& checkpoint) {
  if (options.resume && !IsSameFile(FileToResume(options), options.model)) {
    Complain("note: --resume takes the model from ", options.output, ", not from ", options.model);
  }
  NoteIgnoredConfig(checkpoint);
  if (settings.given.contains("final-lr") && settings.schedule != "cosine") {
    Complain("note: --final-lr has no effect without --schedule cosine");
  }
  if (settings.optimiser.warmup_steps > options.steps) {
    Complain("note: --warmup ", settings.optimiser.warmup_steps, " is longer than --steps ",
             options.steps, ", so the rate never reaches --lr");
  }
  // The routers of these families have such a bias of their own.
  const std::string_view family = checkpoint.info().family;
  const bool has_bias = family == "deepseek_v3" || family == "glm4_moe";
  if (settings.optimiser.bias_rate > 0 && !has_bias) {
    Complain("note: --bias-rate adds a bias to each router, so `export` will refuse the model");
  }
}

}  // namespace moe::cli
