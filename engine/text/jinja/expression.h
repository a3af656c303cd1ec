#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/base/status.h"
#include "serialization/json_value.h"

namespace moe::text::jinja {

using Value = nlohmann::json;

// An operation on operands. Its name is an operator ("+", "in", "[]", "[:]", "if"), a function
// ("range()"), a method (".split"), a filter ("|trim") or a test ("is defined"); "list" and "dict"
// build those, and the leaves "literal" and "variable" hold a value or a name. The leaf
// "keyword" names the argument that follows it.
struct Expression {
  std::string operation;
  std::vector<Expression> operands;
  Value leaf;
  int height = 0;
};

StatusOr<Expression> ParseExpression(std::string_view source);

}  // namespace moe::text::jinja
