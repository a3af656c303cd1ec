#include "engine/text/jinja/template.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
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
  Status Spend(int64_t cost) {
    budget_ -= cost;
    return budget_ > 0 ? OkStatus() : Unsupported("it does too much work");
  }

  Status RunTags(size_t begin, size_t end) {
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
    if (keyword == "macro") return OkStatus();  // calling it is what fails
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

  Value* Lookup(const Expression& variable) {
    if (variable.operation != "variable") return nullptr;
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = scope->find(variable.leaf.get_ref<const std::string&>());
      if (found != scope->end()) return &*found;
    }
    return nullptr;
  }

  StatusOr<Value> Evaluate(std::string_view source) {
    MOE_ASSIGN_OR_RETURN(const Expression expression, ParseExpression(source));
    return Evaluate(expression);
  }

  StatusOr<Value> Evaluate(const Expression& expression) {
    const auto& [operation, operands, leaf, height] = expression;
    if (operation == "literal") return leaf;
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
    return Call(operation, values);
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
