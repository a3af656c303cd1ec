#pragma once

namespace moe::cli {

// While one lives, Ctrl-C, SIGTERM and SIGHUP only make Interrupted() true, so that work can stop
// at a clean point. The same signal again ends the process at once.
class InterruptScope {
 public:
  InterruptScope();
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
};

bool Interrupted();
// Forgets a Ctrl-C that was meant for one answer. Another signal stands.
void ForgiveControlC();
// Dies of the signal that was held back, if any, which tells a calling shell to stop too.
void EndIfInterrupted();

}  // namespace moe::cli
