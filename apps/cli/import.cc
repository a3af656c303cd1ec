#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/progress_bar.h"
#include "cli/stopwatch.h"

namespace moe::cli {

void Import(const ImportOptions& options) {
  const Checkpoint checkpoint = OpenModel(options.source);
  const Stopwatch stopwatch;
  const InterruptScope interruptible;
  checkpoint.Save(options.output, ProgressBar("importing").AsCallback()).value();
  const CheckpointInfo info = checkpoint.info();
  Note("wrote ", options.output, ": ", info.parameters, " parameters, ", Bytes(info.stored_bytes),
       ", in ", Fixed(stopwatch.seconds(), 1), " s");
}

}  // namespace moe::cli
