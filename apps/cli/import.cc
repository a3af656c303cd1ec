#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/progress_bar.h"
#include "cli/stopwatch.h"

namespace moe::cli {

void Import(const ImportOptions& options) {
  Checkpoint checkpoint = OpenModel(options.source);
  // A .moe file may replace itself, if the new one holds all that the old one did.
  std::error_code ignored;
  const bool may_replace =
      !options.quantisation && std::filesystem::is_regular_file(options.source, ignored);
  CheckOutput("--output", options.output,
              may_replace ? std::vector<std::filesystem::path>() : FilesOf(options.source));
  const Result<Tokenizer> tokenizer = Tokenizer::Create(checkpoint);

  const Stopwatch stopwatch;
  const InterruptScope interruptible;
  if (options.quantisation) {
    checkpoint =
        checkpoint.Quantise(*options.quantisation, ProgressBar("verifying").AsCallback()).value();
  }
  checkpoint.Save(options.output, ProgressBar("importing").AsCallback()).value();
  if (!tokenizer && tokenizer.error().code() != MOE_NOT_FOUND) {
    Complain("warning: ", tokenizer.error().message(),
             "; `run` will work, but not the commands that take text");
  }
  const CheckpointInfo info = checkpoint.info();
  Note("wrote ", options.output, ": ", info.parameters, " parameters, ", Bytes(info.stored_bytes),
       ", in ", Fixed(stopwatch.seconds(), 1), " s");
}

}  // namespace moe::cli
