#include <exception>
#include <new>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"

int main(int argc, char** argv) {
  namespace cli = moe::cli;
  try {
    cli::SetUpConsole();
    const int status = cli::RunCommandLine(argc, argv);
    cli::EndIfInterrupted();
    return status;
  } catch (const cli::QuietFailure&) {
    return 1;
  } catch (const std::bad_alloc&) {
    cli::WriteToError("engine: out of memory\n");
  } catch (const std::exception& error) {
    cli::EndIfInterrupted();
    cli::WriteComplaint(error.what());
  }
  return 1;
}
