#pragma once

// Results go to standard output, and all else to standard error. Neither is buffered.

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cli/format.h"

namespace moe::cli {

// Ends a command with one line and exit status 1.
class Failure : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Failure(const Parts&... parts) : std::runtime_error(Cat(parts...)) {}
};

// Ends a command with exit status 1 when there is no more to say, or nobody to hear it.
class QuietFailure : public std::exception {};

// Makes a failed write an error instead of a signal, and shows the library's warnings.
void SetUpConsole();
void BeVerbose();

// Returns errno, or 0.
int WriteAll(int descriptor, std::string_view text) noexcept;
// Throws when the text cannot be written.
void WriteToOutput(std::string_view text);
// False while a write would wait for the reader.
bool OutputHasRoom();
void WriteToError(std::string_view text) noexcept;
// Replaces the last line of the terminal that standard error is.
void RedrawLine(std::string_view text);
// "engine: " and the message, kept to one line.
void WriteComplaint(std::string_view message) noexcept;

template <typename... Parts>
void Print(const Parts&... parts) {
  WriteToOutput(Cat(parts...));
}
// A line of progress or speed.
template <typename... Parts>
void Note(const Parts&... parts) {
  WriteToError(Cat(parts..., "\n"));
}
template <typename... Parts>
void Complain(const Parts&... parts) {
  WriteComplaint(Cat(parts...));
}

// Every byte of a file, or of standard input for "-".
std::string ReadAll(const std::string& path);

}  // namespace moe::cli
