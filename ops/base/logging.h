#pragma once

#include <functional>
#include <string_view>

#include "ops/base/cat.h"

namespace moe {

enum class Severity { kInfo, kWarning };

// The library never prints: a message goes to this handler, or nowhere. Any thread may call it,
// one at a time.
using LogHandler = std::function<void(Severity, std::string_view)>;
void SetLogHandler(LogHandler handler);

void LogMessage(Severity severity, std::string_view message);

template <typename... Parts>
void Log(Severity severity, const Parts&... parts) {
  LogMessage(severity, Cat(parts...));
}

}  // namespace moe
