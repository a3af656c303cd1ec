#include "engine/text/jinja/template.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/jinja/operations.h"
#include "engine/text/unicode.h"

namespace moe::text::jinja {
namespace {

// About a unit for each byte that is read or made.
constexpr int64_t kBudget = 1 << 20;
constexpr int64_t kValueCost = 16;
// Of calls of macros within macros.
constexpr int kMaxCallDepth = 8;
// Of blocks and operations together, through all those calls, which bounds the stack.
constexpr int kMaxDepth = 8 * kMaxNesting;

// Charges the whole budget for a value that could overflow the stack or a later product.
int64_t Cost(const Value& value, int depth = 0) {
  if (depth > kMaxNesting) return kBudget;
  if (value.is_number() && std::abs(value.get<int64_t>()) > INT32_MAX) return kBudget;
  if (value.is_string()) return kValueCost + value.get_ref<const std::string&>().size();
  int64_t cost = kValueCost;
  if (value.is_structured()) {
    for (const auto& item : value.items())
      cost += item.key().size() + Cost(item.value(), depth + 1);
  }
  return cost;
}

std::string_view Trim(std::string_view text) { return TrimStart(TrimEnd(text)); }

class Interpreter {
 public:
  Interpreter(std::span<const Tag> tags, Value variables, std::set<std::string>& sought)
      : tags_(tags), sought_(sought) {
    scopes_.push_back(std::move(variables));
  }

  StatusOr<std::string> Run() && {
    MOE_RETURN_IF_ERROR(RunTags(0, tags_.size()));
    return std::move(output_);
  }

 private:
  // Counts one level for as long as it lives.
  class Level {
   public:
    explicit Level(int& depth) : depth_(depth) { ++depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

  Status Spend(int64_t cost) {
    budget_ -= cost;
    return budget_ > 0 ? OkStatus() : Unsupported("it does too much work");
  }

  Status RunTags(size_t begin, size_t end) {
    const Level level(depth_);
    for (size_t index = begin; index < end; ++index) {
      MOE_RETURN_IF_ERROR(RunTag(index));
      while (tags_[index].next != 0) index = tags_[index].next;
    }
    return OkStatus();
  }

  Status RunTag(size_t index) {
    const auto& [keyword, body, next] = tags_[index];
    MOE_RETURN_IF_ERROR(Spend(kValueCost + body.size()));
    if (keyword == "text") return Print(body);
    if (keyword == "print") {
      MOE_ASSIGN_OR_RETURN(const Value value, Evaluate(body));
      return Print(value);
    }
    if (keyword == "if") return RunIf(index);
    if (keyword == "for") return RunFor(index);
    if (keyword == "set" && next == 0) return RunSet(body);
    if (keyword == "generation") return RunTags(index + 1, next);
    if (keyword == "macro") {
      macros_[Cat(Trim(body.substr(0, body.find('('))), "()")] = index;
      return OkStatus();
    }
    return Unsupported("it uses the statement ", Quoted(keyword));
  }

  Status Print(const Value& value) {
    const std::optional<std::string> text = Printed(value);
    if (!text) return Unsupported("it prints a list or a dictionary");
    output_ += *text;
    return OkStatus();
  }

  Status RunIf(size_t branch) {
    for (; tags_[branch].next != 0; branch = tags_[branch].next) {
      const auto& [keyword, body, next] = tags_[branch];
      MOE_RETURN_IF_ERROR(Spend(body.size()));
      MOE_ASSIGN_OR_RETURN(const Value taken, Evaluate(keyword == "else" ? "true" : body));
      if (IsTrue(taken)) return RunTags(branch + 1, next);
    }
    return OkStatus();
  }

  Status RunFor(size_t index) {
    const Tag& tag = tags_[index];
    // "NAME in LIST" reads as an expression.
    MOE_ASSIGN_OR_RETURN(const Expression header, ParseExpression(tag.body));
    if (header.operation != "in" || header.operands[0].operation != "variable" ||
        tags_[tag.next].keyword != "endfor") {
      return Unsupported("it uses the loop ", Quoted(Trim(tag.body)));
    }
    MOE_ASSIGN_OR_RETURN(const Value items, Evaluate(header.operands[1]));
    if (items.is_discarded()) return OkStatus();
    if (!items.is_array()) return Unsupported("it loops over a value of type ", items.type_name());
    const int64_t size = items.size();
    for (int64_t i = 0; i < size; ++i) {
      Value loop = Value::object_t{{"index", i + 1},       {"index0", i},
                                   {"revindex", size - i}, {"revindex0", size - i - 1},
                                   {"first", i == 0},      {"last", i + 1 == size},
                                   {"length", size}};
      if (i > 0) loop["previtem"] = items[i - 1];
      if (i + 1 < size) loop["nextitem"] = items[i + 1];
      MOE_RETURN_IF_ERROR(Spend(Cost(loop)));
      scopes_.emplace_back(
          Value::object_t{{"loop", std::move(loop)}, {header.operands[0].leaf, items[i]}});
      MOE_RETURN_IF_ERROR(RunTags(index + 1, tag.next));
      scopes_.pop_back();
    }
    return OkStatus();
  }

  Status RunSet(std::string_view body) {
    const size_t equals = body.find('=');
    MOE_ASSIGN_OR_RETURN(const Expression target, ParseExpression(body.substr(0, equals)));
    MOE_ASSIGN_OR_RETURN(Value value, Evaluate(body.substr(equals + 1)));
    if (target.operation == "variable") {
      scopes_.back()[target.leaf.get<std::string>()] = std::move(value);
      return OkStatus();
    }
    Value* space = target.operation == "[]" ? Lookup(target.operands[0]) : nullptr;
    if (space == nullptr || !space->is_object() || !target.operands[1].leaf.is_string()) {
      return Unsupported("it assigns to ", Quoted(Trim(body.substr(0, equals))));
    }
    (*space)[target.operands[1].leaf.get<std::string>()] = std::move(value);
    return OkStatus();
  }

  // Gives what the macro writes. It sees its arguments and the template's outermost variables.
  StatusOr<Value> RunMacro(size_t index, const Expression& call, std::span<const Value> values) {
    const Tag& tag = tags_[index];
    const Level level(calls_);
    if (calls_ > kMaxCallDepth) {
      return Unsupported("its macros call each other more than ", kMaxCallDepth, " deep");
    }
    MOE_RETURN_IF_ERROR(Spend(tag.body.size()));
    MOE_ASSIGN_OR_RETURN(const Expression header, ParseExpression(tag.body));
    const size_t callers = std::exchange(first_scope_, scopes_.size());
    scopes_.emplace_back(Value::object_t());
    MOE_RETURN_IF_ERROR(Bind(header.operands, call, values));
    std::string before = std::exchange(output_, {});
    MOE_RETURN_IF_ERROR(RunTags(index + 1, tag.next));
    scopes_.pop_back();
    first_scope_ = callers;
    return Paid(std::exchange(output_, std::move(before)));
  }

  // Sets each parameter to its argument, by position or by name, or else to its default.
  Status Bind(std::span<const Expression> parameters, const Expression& call,
              std::span<const Value> values) {
    const auto is_keyword = [](const Expression& one) { return one.operation == "keyword"; };
    const size_t positional =
        std::ranges::find_if(call.operands, is_keyword) - call.operands.begin();
    size_t used = 0;
    for (size_t at = 0; at < parameters.size(); ++at) {
      const Expression& parameter = parameters[at];
      const Expression* fallback = is_keyword(parameter) ? &parameters[++at] : nullptr;
      if (fallback == nullptr && parameter.operation != "variable") {
        return Unsupported("a parameter of ", Quoted(call.operation), " is not a name");
      }
      const auto named = std::ranges::find_if(call.operands, [&](const Expression& operand) {
        return is_keyword(operand) && operand.leaf == parameter.leaf;
      });
      Value value = Undefined();
      if (used < positional) {
        value = values[used++];
      } else if (named != call.operands.end()) {
        value = values[named - call.operands.begin() + 1];
        used += 2;
      } else if (fallback != nullptr) {
        MOE_ASSIGN_OR_RETURN(value, Evaluate(*fallback));
      }
      MOE_RETURN_IF_ERROR(Spend(std::ssize(values)));
      scopes_.back()[parameter.leaf.get<std::string>()] = std::move(value);
    }
    if (used == values.size()) return OkStatus();
    return Unsupported("it gives ", Quoted(call.operation), " an argument that has no parameter");
  }

  Value* Lookup(const Expression& variable) {
    if (variable.operation != "variable") return nullptr;
    for (size_t index = scopes_.size(); index-- > 0;) {
      if (index > 0 && index < first_scope_) continue;
      const auto found = scopes_[index].find(variable.leaf.get_ref<const std::string&>());
      if (found != scopes_[index].end()) return &*found;
    }
    return nullptr;
  }

  StatusOr<Value> Evaluate(std::string_view source) {
    MOE_ASSIGN_OR_RETURN(const Expression expression, ParseExpression(source));
    return Evaluate(expression);
  }

  StatusOr<Value> Evaluate(const Expression& expression) {
    const auto& [operation, operands, leaf, height] = expression;
    const Level level(depth_);
    if (depth_ > kMaxDepth)
      return Unsupported("its macros, blocks and expressions nest too deeply");
    if (operation == "literal" || operation == "keyword") return leaf;
    if (operation == "variable") {
      const Value* value = Lookup(expression);
      return Paid(value != nullptr ? *value : Undefined());
    }
    if (operation == "if" || operation == "and" || operation == "or") {
      MOE_ASSIGN_OR_RETURN(Value first, Evaluate(operands[0]));
      if (operation == "if") return Evaluate(operands[IsTrue(first) ? 1 : 2]);
      if (IsTrue(first) == (operation == "or")) return first;
      return Evaluate(operands[1]);
    }
    std::vector<Value> values;
    for (const Expression& operand : operands) {
      MOE_ASSIGN_OR_RETURN(Value value, Evaluate(operand));
      values.push_back(std::move(value));
    }
    const auto macro = macros_.find(operation);
    return macro == macros_.end() ? Call(operation, values)
                                  : RunMacro(macro->second, expression, values);
  }

  StatusOr<Value> Call(std::string_view operation, std::span<const Value> values) {
    if (operation == "raise_exception()") return InvalidArgument("it refuses the conversation");
    if (operation == "strftime_now()" && values.size() == 1 && values[0].is_string()) {
      std::string date = values[0];
      std::ranges::replace(date, '%', kDateMark);
      return Value(date);
    }
    std::optional<Value> result = Operate(operation, values);
    if (!result) return Unsupported("it uses ", Quoted(operation), " in a way that we do not");
    if (values.size() > 1 && values[0].is_string() && values[1].is_string()) {
      if (operation == "in") sought_.insert(values[0].get<std::string>());
      if (operation.starts_with('.') || operation.starts_with('|')) {
        sought_.insert(values[1].get<std::string>());
      }
    }
    return Paid(*std::move(result));
  }

  StatusOr<Value> Paid(Value value) {
    MOE_RETURN_IF_ERROR(Spend(Cost(value)));
    return value;
  }

  std::span<const Tag> tags_;
  std::set<std::string>& sought_;
  std::vector<Value> scopes_;
  size_t first_scope_ = 0;  // Of the running macro, from which its callers' are hidden.
  std::map<std::string, size_t, std::less<>> macros_;  // From "name()" to the tag that defines it.
  int depth_ = 0;
  int calls_ = 0;
  std::string output_;
  int64_t budget_ = kBudget;
};

}  // namespace

StatusOr<std::string> Render(std::span<const Tag> tags, Value variables,
                             std::set<std::string>& sought) {
  // Templates ask whether it is defined.
  variables["strftime_now"] = true;
  return Interpreter(tags, std::move(variables), sought).Run();
}

}  // namespace moe::text::jinja
