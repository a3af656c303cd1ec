#pragma once

// The kinds of option that the commands are made of.

#include <CLI/CLI.hpp>
#include <charconv>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "cli/format.h"

namespace moe::cli {

inline constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

// Refuses what CLI11 would let through: NaN, overflow, a negative unsigned. It rewrites the number
// too, since CLI11 would read 010 as octal.
template <typename Number>
CLI::Validator Within(Number least, Number most, const std::string& expected) {
  const auto check = [=](std::string& text) -> std::string {
    const std::optional<Number> number = ParseNumber<Number>(text);
    const bool inside = number && *number >= least && *number <= most;
    if (!inside) return Cat("got '", text, "', expected ", expected);
    if constexpr (std::is_integral_v<Number>) text = std::to_string(*number);
    return "";
  };
  return {check, ""};
}

inline CLI::Validator Amount() { return Within(1e-3, 1e6, "a number from 0.001 to 1000000"); }

template <typename Variable>
CLI::Option* AddCount(CLI::App& command, const std::string& name, Variable& variable,
                      const std::string& help, int64_t least = 1, int64_t most = kMaxCount) {
  return command.add_option(name, variable, help)
      ->type_name("N")
      ->transform(Within(least, most, Cat("a whole number from ", least, " to ", most)));
}

// A positive number, of which `variable` gets `unit` times as much.
inline CLI::Option* AddAmount(CLI::App& command, const std::string& name, double& variable,
                              double unit, const std::string& help) {
  return command
      .add_option_function<double>(
          name, [&variable, unit](double amount) { variable = amount * unit; }, help)
      ->check(Amount());
}

inline CLI::Option* AddOptional(CLI::App& command, const std::string& name,
                                std::optional<std::string>& variable, const std::string& help) {
  return command.add_option_function<std::string>(
      name, [&variable](const std::string& text) { variable = text; }, help);
}

// Adds a command, and returns it with the options that `run` will be given.
template <typename Options>
std::pair<CLI::App&, Options&> AddCommand(CLI::App& parent, const std::string& name,
                                          const std::string& help, void (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = parent.add_subcommand(name, help)->group("Commands");
  command->callback([options, run] { run(*options); });
  return {*command, *options};
}

}  // namespace moe::cli
