#include <array>
#include <cmath>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/models.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr std::array kPredictedRanks = {8, 16, 32, 64, 128, 256};

Json MakePlan(const Checkpoint& checkpoint, const Target& target,
              const experimental::PlanOptions& wanted) {
  return Json::parse(experimental::Plan(checkpoint, target, wanted).value());
}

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
  const std::string tile = Text(step["tile"]);
  return Cat(Left(Cat(Text(step["variant"]), tile.empty() ? "" : "/", tile), 12),
             Operands(step["inputs"]), step["outputs"].empty() ? "" : " -> ",
             Operands(step["outputs"]));
}

std::string Sent(const Json& json) {
  const double bytes = std::round(json["sent_bytes"].get<double>());
  return bytes > 0 ? Metric(bytes) + "B" : "";
}

std::string LinkOf(const Json& plan) {
  return Cat(Metric(plan["link_bytes_per_second"]), "B/s and ",
             1e6 * plan["link_latency_seconds"].get<double>(), " us");
}

std::string TokensOf(const Json& plan) {
  const Json& bucket = plan["bucket_tokens"];
  return Count(plan["tokens"], "token") +
         (bucket == plan["tokens"] ? "" : Cat(" in a bucket of ", bucket));
}

void PrintScope(const Json& plan) {
  if (!plan["train"]) return;
  Print("a training step, which saves ", Bytes(plan["saved_bytes"]), " for its backward pass\n");
}

void PrintSchedule(const Json& plan) {
  const int ranks = plan["ranks"];
  PrintScope(plan);
  const int team = plan["tensor_parallel"];
  const std::string teams = team > 1 ? Cat(" in teams of ", team) : "";
  Print(TokensOf(plan), ranks > 1 ? Cat(" on each of ", ranks, " ranks", teams, ",") : "", " on ",
        Text(plan["device"]), " in ", Text(plan["dtype"]), ": ",
        Count(std::ssize(plan["steps"]), "step"), ", an arena of ", Bytes(plan["arena_bytes"]),
        "\n");
  Print("predicted ", Fixed(plan["predicted_us"], 1), " us");
  if (ranks > 1) {
    Print(" in ", Count(plan["chunks"], "chunk"), ", against ",
          Fixed(plan["predicted_serial_us"], 1), " us for the serial plan; rank 0 sends ",
          Metric(plan["sent_bytes"]), "B over a link of ", LinkOf(plan));
  }
  const auto row = [&](const auto& index, const auto& stream, const auto& op, const auto& chunk,
                       const auto& after, const auto& sent, const auto& start, const auto& time) {
    return Cat(Left(index, 5), Left(stream, 11), Left(op, 22),
               ranks > 1 ? Right(chunk, 6) + Right(after, 6) + Right(sent, 9) : "",
               Right(start, 11), Right(time, 10), "  ");
  };
  Print("\n\n", row("", "stream", "op", "chunk", "after", "sent", "start us", "us"),
        Left("kernel", 12), "operands\n");
  int index = 0;
  for (const Json& step : plan["steps"]) {
    Print(row(index++, Text(step["stream"]), Text(step["op"]), Text(step["chunk"]),
              step["waits_for"].is_null() ? "" : Text(step["waits_for"]), Sent(step),
              Fixed(step["predicted_start_us"], 1), Fixed(step["predicted_us"], 1)),
          Details(step), "\n");
  }
}

void PrintPredictions(const Json& plans) {
  const Json& first = plans.front();
  Print("A PREDICTION from the cost model; nothing was run or measured.\n");
  PrintScope(first);
  Print("one ", Text(first["predicted_for"]), " a rank, ", Text(first["dtype"]), ", ",
        TokensOf(first), " on each, even routing, links of ", LinkOf(first), "\n",
        "each exchange is padded to the worst routing, as without --exact-exchange\n\n",
        Right("ranks", 6), Right("sent", 10), Right("compute ms", 12), Right("transfer ms", 13),
        Right("serial ms", 11), Right("planned ms", 12), Right("chunks", 8), Right("tokens/s", 11),
        "\n");
  for (const Json& plan : plans) {
    const auto ms = [&](const char* key) { return Fixed(plan[key].get<double>() / 1e3, 2); };
    Print(Right(Text(plan["ranks"]), 6), Right(Sent(plan), 10),
          Right(ms("predicted_compute_us"), 12), Right(ms("predicted_transfer_us"), 13),
          Right(ms("predicted_serial_us"), 11), Right(ms("predicted_us"), 12),
          Right(Text(plan["chunks"]), 8), Right(Fixed(plan["predicted_tokens_per_second"], 0), 11),
          "\n");
  }
}

void Predict(const PlanOptions& options, const Checkpoint& checkpoint) {
  experimental::PlanOptions wanted = options.plan;
  wanted.summary = true;
  wanted.as_h100 = options.target.device != "cpu";
  Json plans;
  for (const int ranks : kPredictedRanks) {
    const int team = options.target.tensor_parallel;
    if (ranks % team != 0) continue;
    wanted.ranks = ranks;
    Json& plan = plans.emplace_back(MakePlan(checkpoint, options.target, wanted));
    plan["predicted_tokens_per_second"] =
        1e6 * ranks / team * wanted.tokens / plan["predicted_us"].get<double>();
  }
  if (plans.empty()) throw Failure("--predict needs a --tensor-parallel that divides 256");
  options.json ? PrintJson({{"predictions", plans}}) : PrintPredictions(plans);
}

}  // namespace

void Plan(const PlanOptions& options) {
  const Checkpoint checkpoint = OpenModelOrConfig(options.model);
  if (options.predict) return Predict(options, checkpoint);
  experimental::PlanOptions wanted = options.plan;
  if (wanted.ranks <= 1) wanted.ranks = options.target.tensor_parallel;
  const Json plan = MakePlan(checkpoint, options.target, wanted);
  options.json ? PrintJson(plan) : PrintSchedule(plan);
}

}  // namespace moe::cli
