#include "cli/interrupt.h"

#include <array>
#include <atomic>
#include <csignal>

namespace moe::cli {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

std::atomic<int> pending = 0;

void Hold(int signal) { pending = signal; }

// A signal that our parent ignores, as nohup does, stays ignored.
void HandleWith(void (*handler)(int)) {
  for (const int signal : kSignals) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

InterruptScope::InterruptScope() { HandleWith(Hold); }
InterruptScope::~InterruptScope() { HandleWith(SIG_DFL); }

bool Interrupted() { return pending != 0; }

void ForgiveControlC() {
  int expected = SIGINT;
  pending.compare_exchange_strong(expected, 0);
}

void EndIfInterrupted() {
  if (Interrupted()) std::raise(pending);
}

}  // namespace moe::cli
