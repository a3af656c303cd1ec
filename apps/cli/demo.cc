// `generate` on a small model that is built into the binary, so that it works wherever that is.

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string_view>

#include "cli/commands.h"
#include "cli/console.h"

asm(R"(
  .pushsection .rodata
  moe_demo_begin:
  .incbin ")" MOE_DEMO_MODEL R"("
  moe_demo_end:
  .popsection)");
extern "C" __attribute__((visibility("hidden"))) const char moe_demo_begin[], moe_demo_end[];

namespace moe::cli {
namespace {

// The library maps files, so the bytes become one that lives in memory.
Checkpoint OpenDemoModel(const std::string& /*model*/) {
  const int file = memfd_create("demo.moe", MFD_CLOEXEC);
  const int error = file < 0 ? errno : WriteAll(file, {moe_demo_begin, moe_demo_end});
  if (error != 0) throw Failure("cannot unpack the demo's model: ", std::strerror(error));
  Result<Checkpoint> checkpoint = Checkpoint::Open(Cat("/proc/self/fd/", file));
  close(file);
  return std::move(checkpoint).value();
}

}  // namespace

void Demo(const GenerateOptions& options) { GenerateFrom(options, OpenDemoModel); }

}  // namespace moe::cli
