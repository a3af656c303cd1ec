#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/text/jinja/expression.h"

namespace moe::text::jinja {

inline Value Undefined() { return Value::value_t::discarded; }

bool IsTrue(const Value& value);

// What {{ value }} writes. Nothing for a list or a dictionary.
std::optional<std::string> Printed(const Value& value);

// An Expression's operation on values. Nothing where we do not have it for operands of these types.
std::optional<Value> Operate(std::string_view operation, std::span<const Value> operands);

}  // namespace moe::text::jinja
