#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/progress_bar.h"
#include "cli/stopwatch.h"

namespace moe::cli {

void Export(const ExportOptions& options) {
  const Checkpoint checkpoint = OpenModel(options.model);
  if (IsSameFile(options.model, options.output)) {
    throw Failure("--output ", options.output, " would overwrite the model; choose another name");
  }
  const Stopwatch stopwatch;
  const InterruptScope interruptible;
  checkpoint.Export(options.output, options.dtype, ProgressBar("exporting").AsCallback()).value();
  Note("wrote ", options.output, ": ", checkpoint.info().parameters, " parameters, in ",
       Fixed(stopwatch.seconds(), 1), " s");
}

}  // namespace moe::cli
