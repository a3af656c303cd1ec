#include "cli/commands.h"
#include "cli/console.h"
#include "cli/grammar/grammar.h"

namespace moe::cli {
namespace {

constexpr int kWrongUsage = 2;

// Names the help of the innermost command that was recognised.
void ReportUsage(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App* command = &app;
  std::string path = app.get_name();
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    path += " " + command->get_name();
  }
  const bool unknown = command->get_require_subcommand_min() > 0 && command->remaining_size() > 0;
  Complain(unknown ? Cat("there is no command '", command->remaining().front(), "'") : error.what(),
           "; see '", path, " --help'");
}

}  // namespace

int RunCommandLine(int argc, char** argv) {
  CLI::App app("Runs and trains Mixture-of-Experts models.", "engine");
  app.set_version_flag("--version", Cat("engine ", Version()), "Print the version and exit");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  AddDemo(app);
  AddGenerate(app);
  AddChat(app);
  AddServe(app);
  AddRun(app);
  AddPerplexity(app);
  AddTrain(app);
  AddImport(app);
  AddExport(app);
  AddTokenize(app);
  AddInspect(app);
  AddPlan(app);
  AddDoctor(app);
  AddBench(app);
  AddTune(app);
  app.require_subcommand(1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    Print(text.str());
  } catch (const CLI::ParseError& error) {
    ReportUsage(app, error);
    return kWrongUsage;
  }
  return 0;
}

}  // namespace moe::cli
