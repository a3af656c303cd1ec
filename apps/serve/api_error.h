#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace moe::serve {

// A refusal, with the parts of OpenAI's error body. An empty `param` or `code` is written as null.
class ApiError : public std::runtime_error {
 public:
  ApiError(int status, const std::string& message, std::string param = "", std::string code = "")
      : std::runtime_error(message),
        status_(status),
        param_(std::move(param)),
        code_(std::move(code)) {}

  int status() const { return status_; }
  const std::string& param() const { return param_; }
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string param_;
  std::string code_;
};

inline ApiError ShuttingDown() { return {503, "the server is shutting down", "", "shutting_down"}; }

}  // namespace moe::serve
