#include "cli/commands.h"
#include "cli/json.h"
#include "cli/models.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

// "bf16[8,64]@512": a temporary shows its offset in the arena, and any other value its name.
std::string Operands(const Json& operands) {
  std::string text;
  for (const Json& operand : operands) {
    const Json& offset = operand["offset"];
    text += Cat(text.empty() ? "" : ", ", Text(operand["dtype"]), operand["shape"],
                offset.is_null() ? Text(operand["value"]) : Cat("@", offset));
  }
  return text;
}

std::string Details(const Json& step) {
  if (step.contains("event")) return Cat("event ", step["event"]);
  return Cat(Left(Text(step["variant"]), 12), Operands(step["inputs"]),
             step["outputs"].empty() ? "" : " -> ", Operands(step["outputs"]));
}

}  // namespace

void Plan(const PlanOptions& options) {
  const Checkpoint checkpoint = OpenModelOrConfig(options.model);
  const std::string text =
      experimental::Plan(checkpoint, options.target, options.tokens, options.decode).value();
  if (options.json) {
    Print(text, "\n");
    return;
  }
  const Json plan = Json::parse(text);
  Print(Count(options.tokens, "token"), " on ", Text(plan["device"]), " in ", Text(plan["dtype"]),
        ": ", Count(std::ssize(plan["steps"]), "step"), ", an arena of ",
        Bytes(plan["arena_bytes"]), "\n");
  int index = 0;
  for (const Json& step : plan["steps"]) {
    Print(Left(index++, 5), Left(Text(step["stream"]), 11), Left(Text(step["op"]), 18),
          Details(step), "\n");
  }
}

}  // namespace moe::cli
