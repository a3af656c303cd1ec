#include "ops/base/logging.h"

#include <glog/logging.h>

#include <mutex>
#include <string>
#include <utility>

namespace moe {
namespace {

class HandlerSink : public google::LogSink {
 public:
  void Set(LogHandler handler) {
    const std::lock_guard lock(mutex_);
    handler_ = std::move(handler);
  }

  void send(google::LogSeverity severity, const char* /*path*/, const char* /*file*/, int /*line*/,
            const google::LogMessageTime& /*time*/, const char* message, size_t length) override {
    const std::lock_guard lock(mutex_);
    if (!handler_) return;
    handler_(severity == google::GLOG_INFO ? Severity::kInfo : Severity::kWarning,
             {message, length});
  }

 private:
  std::mutex mutex_;
  LogHandler handler_;
};

HandlerSink& Sink() {
  static auto* const sink = new HandlerSink;  // Outlives every thread that may still log.
  return *sink;
}

}  // namespace

void SetLogHandler(LogHandler handler) { Sink().Set(std::move(handler)); }

void LogMessage(Severity severity, std::string_view message) {
  if (severity == Severity::kInfo) {
    LOG_TO_SINK_BUT_NOT_TO_LOGFILE(&Sink(), INFO) << message;
  } else {
    LOG_TO_SINK_BUT_NOT_TO_LOGFILE(&Sink(), WARNING) << message;
  }
}

}  // namespace moe

// Our private glog registers its flags with gflags, where they would clash with a host's own glog
// and end the process at load. These hidden, empty constructors stand in for gflags.
namespace google {

template <typename Flag>
FlagRegisterer::FlagRegisterer(const char* /*name*/, const char* /*help*/, const char* /*file*/,
                               Flag* /*current*/, Flag* /*fallback*/) {}

template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, bool*, bool*);
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, int32*, int32*);
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, uint32*, uint32*);
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, std::string*,
                                        std::string*);

}  // namespace google
