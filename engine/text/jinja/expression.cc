#include "engine/text/jinja/expression.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "engine/text/jinja/tags.h"
#include "engine/text/unicode.h"
#include "engine/text/utf8.h"

namespace moe::text::jinja {
namespace {

constexpr int kMaxHeight = 4 * kMaxNesting;
constexpr int kNotLevel = 3;
constexpr int kComparisonLevel = 4;

struct Operator {
  std::string_view spelling;
  int level;  // higher binds tighter
};
constexpr auto kOperators = std::to_array<Operator>({
    {"or", 1},
    {"and", 2},
    {"==", 4},
    {"!=", 4},
    {"<=", 4},
    {">=", 4},
    {"<", 4},
    {">", 4},
    {"in", 4},
    {"not", 4},
    {"+", 5},
    {"-", 5},
    {"~", 6},
    {"*", 7},
    {"%", 7},
});

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

Expression Literal(Value value) { return {.operation = "literal", .leaf = std::move(value)}; }

// Recursive descent. A failure drops the rest of the source, which ends every loop.
class Parser {
 public:
  explicit Parser(std::string_view source) : rest_(TrimStart(source)) {}

  StatusOr<Expression> Run() {
    Expression expression = Conditional();
    if (!rest_.empty()) Fail();
    MOE_RETURN_IF_ERROR(status_);
    return expression;
  }

 private:
  void Fail() {
    const std::string_view place = rest_.substr(0, ValidPrefix(rest_.substr(0, 30)));
    status_.Update(Unsupported("cannot read the expression at ", Quoted(place)));
    rest_ = {};
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_ = TrimStart(rest_.substr(size));
    return taken;
  }
  std::string_view NextName() const {
    return rest_.substr(0, std::ranges::find_if_not(rest_, IsNameCharacter) - rest_.begin());
  }
  std::string Name() {
    if (NextName().empty()) Fail();
    return std::string(Take(NextName().size()));
  }
  bool Sees(std::string_view token) const {
    return IsNameCharacter(token[0]) ? NextName() == token : rest_.starts_with(token);
  }
  bool Accept(std::string_view token) { return Sees(token) && !Take(token.size()).empty(); }
  void Expect(std::string_view token) {
    if (!Accept(token)) Fail();
  }

  void Add(Expression& node, Expression operand) {
    node.height = std::max(node.height, operand.height + 1);
    node.operands.push_back(std::move(operand));
    if (node.height > kMaxHeight) Fail();
  }
  template <typename... Operands>
  Expression Apply(std::string_view operation, Operands... operands) {
    Expression node = {.operation = std::string(operation)};
    (Add(node, std::move(operands)), ...);
    return node;
  }

  Expression Conditional() {
    if (++nesting_ > kMaxNesting) Fail();
    Expression node = status_.ok() ? Binary(1) : Literal({});
    if (Accept("if")) {
      node = Apply("if", Binary(1), std::move(node));
      Add(node, Accept("else") ? Conditional() : Literal(Value::value_t::discarded));
    }
    --nesting_;
    return node;
  }

  Expression Binary(int level) {
    const bool negated = level <= kNotLevel && Accept("not");
    Expression left = negated ? Apply("not", Binary(kComparisonLevel)) : Filtered();
    for (bool compared = false;;) {
      const auto op = std::ranges::find_if(kOperators, [&](auto o) { return Sees(o.spelling); });
      if (op == kOperators.end() || op->level < level) return left;
      // Python would chain a < b < c.
      if (op->level == kComparisonLevel && std::exchange(compared, true)) Fail();
      Expect(op->spelling);
      const bool not_in = op->spelling == "not";
      if (not_in) Expect("in");
      left = Apply(not_in ? "in" : op->spelling, std::move(left), Binary(op->level + 1));
      if (not_in) left = Apply("not", std::move(left));
    }
  }

  Expression Filtered() {
    Expression node = Accept("-") ? Apply("-", Literal(0), Postfix()) : Postfix();
    while (Sees("|") || Sees("is")) {
      const bool is_test = Take(Sees("is") ? 2 : 1) == "is";
      const bool negated = is_test && Accept("not");
      node = Apply((is_test ? "is " : "|") + Name(), std::move(node));
      if (Accept("(")) Arguments(node, ")");
      if (negated) node = Apply("not", std::move(node));
    }
    return node;
  }

  Expression Postfix() {
    Expression node = Primary();
    while (Sees(".") || Sees("[")) {
      if (Accept("[")) {
        node = Subscript(std::move(node));
        continue;
      }
      Expect(".");
      const std::string name = Name();
      if (Accept("(")) {
        node = Apply("." + name, std::move(node));
        Arguments(node, ")");
      } else {
        node = Apply("[]", std::move(node), Literal(name));
      }
    }
    return node;
  }

  Expression Subscript(Expression object) {
    Expression node = Apply("[]", std::move(object));
    do {
      Add(node, Sees(":") || Sees("]") ? Literal({}) : Conditional());
    } while (Accept(":"));
    Expect("]");
    if (node.operands.size() > 2) node.operation = "[:]";
    return node;
  }

  // A keyword argument or a dictionary's entry gives two operands: the key, then the value.
  void Arguments(Expression& node, std::string_view closing) {
    while (status_.ok() && !Accept(closing)) {
      const std::string_view after_name = TrimStart(rest_.substr(NextName().size()));
      if (after_name.starts_with('=') && !after_name.starts_with("==")) {
        Add(node, {.operation = "keyword", .leaf = Name()});
        Expect("=");
      }
      Add(node, Conditional());
      if (closing == "}" && Accept(":")) Add(node, Conditional());
      if (!Sees(closing)) Expect(",");
    }
  }

  Expression Primary() {
    if (Sees("'") || Sees("\"")) return String();
    if (Accept("(")) {
      Expression node = Conditional();
      if (!Accept(",")) {
        Expect(")");
        return node;
      }
      node = Apply("list", std::move(node));
      Arguments(node, ")");
      return node;
    }
    if (Sees("[") || Sees("{")) {
      const bool is_list = Take(1) == "[";
      Expression node = Apply(is_list ? "list" : "dict");
      Arguments(node, is_list ? "]" : "}");
      return node;
    }
    const std::string name = Name();
    if (name == "true" || name == "True") return Literal(true);
    if (name == "false" || name == "False") return Literal(false);
    if (name == "none" || name == "None") return Literal({});
    if (absl::ascii_isdigit(name[0])) return Number(name);
    if (!Accept("(")) return {.operation = "variable", .leaf = name};
    Expression node = Apply(name + "()");
    Arguments(node, ")");
    return node;
  }

  Expression Number(std::string_view digits) {
    int32_t number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    if (error != std::errc() || end != digits.end() || Sees(".")) Fail();
    return Literal(number);
  }

  Expression String() {
    std::string text;
    while (Sees("'") || Sees("\"")) {  // neighbouring strings are one
      size_t end = 1;
      while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
      std::string part;
      if (end < rest_.size() && absl::CUnescape({rest_.data() + 1, end - 1}, &part) &&
          CheckUtf8(part).ok()) {
        text += part;
        Take(end + 1);
      } else {
        Fail();
      }
    }
    return Literal(text);
  }

  std::string_view rest_;
  Status status_;
  int nesting_ = 0;
};

}  // namespace

StatusOr<Expression> ParseExpression(std::string_view source) { return Parser(source).Run(); }

}  // namespace moe::text::jinja
