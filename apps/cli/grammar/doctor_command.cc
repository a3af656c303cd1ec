#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {

void AddDoctor(CLI::App& app) {
  auto [command, options] = AddCommand(app, "doctor", "Probe the kernels of every device", Doctor);
  command.footer(
      "Probes run in a child process, whatever the cache holds, and renew it.\nThe exit status is "
      "1 if one fails.");
  options.target.probes = "child";
  command.add_flag("--json", options.json, "Print JSON");
  AddDevice(command, options.target);

  app.add_subcommand("probe", "Serve the probes of a parent process")
      ->group("")
      ->callback(ServeProbes);
}

}  // namespace moe::cli
