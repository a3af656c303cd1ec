#include <algorithm>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/models.h"

namespace moe::cli {
namespace {

// The first two operands tell most problems apart.
std::string TunedShapes(const Json& problem) {
  const Json& shapes = problem["shapes"];
  return shapes.size() == 1 ? Text(shapes[0]) : Cat(shapes[0], " ", shapes[1]);
}

std::string TunedRow(std::string_view op, std::string_view shapes, std::string_view standard,
                     std::string_view standard_us) {
  return Cat(Left(op, 21), Left(shapes, 32), Left(standard, 11), Right(standard_us, 11));
}

std::string ChosenCells(std::string_view kernel, std::string_view us, std::string_view saves) {
  return Cat("  ", Left(kernel, 17), Right(us, 11), Right(saves, 7));
}

void PrintTuning(const Json& report) {
  std::vector<Json> problems = report["problems"];
  std::ranges::stable_sort(problems, {}, [](const Json& problem) {
    const Json& shapes = problem["shapes"];
    // By op and weights, and then by rows.
    const bool weighted = shapes.size() > 1 && shapes[1].size() > 1;
    return Json{problem["op"], weighted ? shapes[1] : Json(), shapes[0]};
  });
  Print(Text(report["device_name"]), ", ", Text(report["dtype"]), "\n",
        TunedRow("op", "shapes", "default", "us"), ChosenCells("chosen", "us", "saves"), "\n");
  int64_t stored = 0;
  for (const Json& problem : problems) {
    const double before = problem["default"]["us"], after = problem["chosen"]["us"];
    Print(TunedRow(Text(problem["op"]), TunedShapes(problem), Text(problem["default"]["kernel"]),
                   Fixed(before, 1)));
    if (problem["stored"]) {
      ++stored;
      Print(ChosenCells(Text(problem["chosen"]["kernel"]), Fixed(after, 1),
                        Fixed(100 * (1 - after / before), 0) + "%"));
    }
    Print("\n");
  }
  Print("timed ", Count(std::ssize(problems), "problem"), " and stored ", Count(stored, "choice"),
        " in ", Text(report["cache"]), "\n");
}

}  // namespace

void Tune(const TuneOptions& options) {
  const Checkpoint checkpoint = OpenModelOrConfig(options.model);
  LanguageInfoOf(checkpoint);
  const Json report =
      Json::parse(experimental::Tune(checkpoint, options.target, options.sizes).value());
  options.json ? PrintJson(report) : PrintTuning(report);
}

}  // namespace moe::cli
