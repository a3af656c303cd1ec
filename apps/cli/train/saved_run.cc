#include "cli/train/saved_run.h"

#include "cli/json.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr const char* kNoteWriter = "engine train";

Json SettingsToJson(const TrainSettings& settings) {
  Json json;
  TrainSettings::ForEach(settings,
                         [&](const char* name, const auto& value) { json[name] = value; });
  return json;
}

void FillSettings(const Json& json, TrainSettings& settings) {
  TrainSettings::ForEach(settings, [&](const char* name, auto& value) {
    if (!settings.given.contains(name) && json.contains(name)) json[name].get_to(value);
  });
}

}  // namespace

std::optional<SavedRun> SavedRun::Parse(const std::string& note) try {
  const Json json = Json::parse(note, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("writer") || json["writer"] != kNoteWriter) return std::nullopt;
  const Json& data = json.at("data");
  SavedRun run = {.data_name = data.at("name"),
                  .data_fingerprint = data.at("fingerprint"),
                  .place = {data.at("epoch"), data.at("window"), data.at("row")}};
  FillSettings(json.at("settings"), run.settings);
  const TrainSettings& settings = run.settings;
  if (std::min({run.place.epoch, run.place.window, run.place.row, settings.save_every}) < 0 ||
      settings.batch < 1 || settings.length < 2) {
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
  return TrainingState{metadata["training.steps"], metadata.value("training.note", "")};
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
