#include "cli/train/saved_run.h"

#include <concepts>
#include <utility>

#include "cli/json.h"
#include "cli/json_limits.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr const char* kNoteWriter = "engine train";
constexpr int64_t kMaxSavedEpoch = int64_t{1} << 60;

Json SettingsToJson(const TrainSettings& settings) {
  Json json;
  TrainSettings::ForEach(settings,
                         [&](const char* name, const auto& value) { json[name] = value; });
  return json;
}

// nlohmann would cast any number to an integer, whether it fits or not.
template <typename T>
void ReadSaved(const nlohmann::json& object, const char* name, T& value) {
  const nlohmann::json& field = object.at(name);
  if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    const bool fits = field.is_number_unsigned()
                          ? std::in_range<T>(field.get<uint64_t>())
                          : field.is_number_integer() && std::in_range<T>(field.get<int64_t>());
    if (!fits) throw Failure("the checkpoint's ", name, " is not a whole number, or out of range");
  }
  field.get_to(value);
}

void FillSettings(const nlohmann::json& json, TrainSettings& settings) {
  TrainSettings::ForEach(settings, [&](const char* name, auto& value) {
    if (!settings.given.contains(name) && json.contains(name)) ReadSaved(json, name, value);
  });
}

}  // namespace

std::optional<SavedRun> SavedRun::Parse(const std::string& note) try {
  if (NestsTooDeeply(note)) return std::nullopt;
  // Not ordered_json, whose objects take quadratic time to fill.
  const auto json = nlohmann::json::parse(note, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("writer") || json["writer"] != kNoteWriter) return std::nullopt;
  const nlohmann::json& data = json.at("data");
  SavedRun run;
  ReadSaved(data, "name", run.data_name);
  ReadSaved(data, "fingerprint", run.data_fingerprint);
  ReadSaved(data, "epoch", run.place.epoch);
  ReadSaved(data, "window", run.place.window);
  ReadSaved(data, "row", run.place.row);
  FillSettings(json.at("settings"), run.settings);
  const TrainSettings& settings = run.settings;
  if (std::min({run.place.epoch, run.place.window, run.place.row, settings.save_every}) < 0 ||
      run.place.epoch > kMaxSavedEpoch || settings.batch < 1 || settings.length < 2) {
    throw Failure("the checkpoint's settings are out of range");
  }
  return run;
} catch (const Json::exception& error) {
  throw Failure("the checkpoint's settings cannot be read: ", error.what());
}

std::string SavedRun::ToNote() const {
  const Json data = {{"name", data_name},
                     {"fingerprint", data_fingerprint},
                     {"epoch", place.epoch},
                     {"window", place.window},
                     {"row", place.row}};
  const Json json = {
      {"writer", kNoteWriter}, {"settings", SettingsToJson(settings)}, {"data", data}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<TrainingState> TrainingStateOf(const Checkpoint& checkpoint) {
  const Json metadata =
      Json::parse(experimental::Describe(checkpoint, {.device = "cpu", .threads = 1}).value())
          .at("metadata");
  if (!metadata.contains("training.steps")) return std::nullopt;
  const Json& steps = metadata["training.steps"];
  const Json note = metadata.value("training.note", Json(""));
  if (!steps.is_number_integer() || !note.is_string()) {
    throw Failure("the checkpoint's count of steps or its note has the wrong type");
  }
  return TrainingState{steps, note};
}

TrainSettings WithSaved(TrainSettings asked, const TrainSettings& saved) {
  FillSettings(SettingsToJson(saved), asked);
  return asked;
}

TrainSettings WithSaved(const TrainSettings& asked, const Optimiser& saved) {
  TrainSettings settings = asked;
  settings.optimiser = saved;
  settings.algorithm = saved.algorithm == Algorithm::kSgd ? "sgd" : "adamw";
  settings.schedule = saved.cosine_steps > 0 ? "cosine" : "constant";
  return WithSaved(asked, settings);
}

}  // namespace moe::cli
