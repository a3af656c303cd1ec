#include "graph/einsum/equation.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "ops/base/shape.h"

namespace moe::einsum {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

Status CheckRank(std::string_view name, std::string_view labels) {
  if (labels.size() <= kMaxRank) return OkStatus();
  return Unsupported(name, " has ", labels.size(), " labels, expected at most ", kMaxRank);
}

StatusOr<std::string> ReadLabels(std::string_view name, std::string_view term) {
  std::string labels;
  for (const char label : term) {
    if (label == ' ') continue;
    MOE_REQUIRE(absl::ascii_isalpha(label), name, " has ",
                absl::ascii_isascii(label) ? Quoted({&label, 1}) : "a character outside ASCII",
                ", expected letters as labels");
    labels += label;
  }
  return labels;
}

// The first label that comes again, or none.
std::string_view RepeatedLabel(std::string_view labels) {
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels.find(labels[i], i + 1) != kNowhere) return labels.substr(i, 1);
  }
  return {};
}

StatusOr<std::string> ReadOperand(std::string_view name, std::string_view term) {
  MOE_ASSIGN_OR_RETURN(std::string labels, ReadLabels(name, term));
  if (labels.empty()) return Unsupported(name, " has no label, and a scalar is no operand");
  if (const std::string_view label = RepeatedLabel(labels); !label.empty()) {
    return Unsupported(name, " repeats the label ", label, ", and diagonals are not supported");
  }
  MOE_RETURN_IF_ERROR(CheckRank(name, labels));
  return labels;
}

Status CheckResult(const Equation& e) {
  const std::string_view repeated = RepeatedLabel(e.d);
  MOE_REQUIRE(repeated.empty(), "the result repeats the label ", repeated);
  const std::string unknown = Without(e.d, e.a + e.b);
  MOE_REQUIRE(unknown.empty(), "the result's label ", unknown[0], " is in neither operand");
  const std::string of_a = Without(e.a, e.b + e.d), lone = of_a + Without(e.b, e.a + e.d);
  if (!lone.empty()) {
    return Unsupported("the label ", lone[0], " is summed in the operand ",
                       of_a.empty() ? "b" : "a",
                       " alone, which is no product; sum that axis first");
  }
  return CheckRank("the result", e.d);
}

StatusOr<Equation> ReadTerms(std::string_view text) {
  if (text.find("...") != kNowhere) {
    return Unsupported("an ellipsis is not supported; give each axis a label");
  }
  const size_t arrow = text.find("->");
  const std::string_view operands = text.substr(0, arrow);
  if (const auto count = std::ranges::count(operands, ',') + 1; count != 2) {
    return Unsupported("it has ", count, count == 1 ? " operand" : " operands", ", expected 2");
  }
  const size_t comma = operands.find(',');
  Equation e;
  MOE_ASSIGN_OR_RETURN(e.a, ReadOperand("a", operands.substr(0, comma)));
  MOE_ASSIGN_OR_RETURN(e.b, ReadOperand("b", operands.substr(comma + 1)));
  if (arrow == kNowhere) {
    e.d = Without(e.a, e.b) + Without(e.b, e.a);
    std::ranges::sort(e.d);
  } else {
    MOE_ASSIGN_OR_RETURN(e.d, ReadLabels("the result", text.substr(arrow + 2)));
  }
  MOE_RETURN_IF_ERROR(CheckResult(e));
  return e;
}

}  // namespace

StatusOr<Equation> Equation::Parse(std::string_view text) {
  MOE_REQUIRE(text.size() <= kMaxEquationBytes, "the equation has ", text.size(),
              " bytes, expected at most ", kMaxEquationBytes);
  StatusOr<Equation> equation = ReadTerms(text);
  if (equation.ok()) return equation;
  return Within(Cat("the equation ", Quoted(text)), equation.status());
}

std::string Among(std::string_view labels, std::string_view others) {
  return Without(labels, Without(labels, others));
}

std::string Without(std::string_view labels, std::string_view others) {
  std::string rest(labels);
  std::erase_if(rest, [&](char label) { return others.find(label) != kNowhere; });
  return rest;
}

}  // namespace moe::einsum
