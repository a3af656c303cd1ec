#pragma once

// The options that several commands take.

#include <optional>
#include <string>

#include "cli/commands.h"
#include "cli/grammar/option_types.h"

namespace moe::cli {

inline constexpr int kMaxRanks = 1024;
inline constexpr int kMaxStepTokens = 1 << 24;

inline constexpr const char* kModelHelp =
    "A .moe file, a Hugging Face folder, or OWNER/NAME[@REVISION]";
inline constexpr const char* kModelOrConfigHelp =
    "A .moe file, a Hugging Face folder, OWNER/NAME[@REVISION], or a config.json";

void AddModel(CLI::App& command, std::string& model, const char* help = kModelHelp);
CLI::Option* AddOutput(CLI::App& command, std::string& path, const char* help);
void AddTrace(CLI::App& command, std::optional<std::string>& path,
              const char* help = "Write a timeline of each rank's streams, for Perfetto");
CLI::Option* AddQuantize(CLI::App& command, std::optional<std::string>& scheme, const char* help);
void AddSeed(CLI::App& command, uint64_t& seed, const char* help);
// --recompute and --fp8, for a command whose --train stands for a step of `train`.
void AddTrainedStep(CLI::App& command, bool& recompute, Fp8Recipe& fp8);

// The device, and how its kernels are chosen.
void AddDevice(CLI::App& command, Target& target);
// That, and the type.
void AddTarget(CLI::App& command, Target& target);
// For a command that takes --ranks as all do, but has no use for more than one.
void AddLoneTarget(CLI::App& command, Target& target);

// Lists an option under "Ranks" in the help.
CLI::Option* ForRanks(CLI::Option* option, const char* type = "N");
CLI::Option* AddChunks(CLI::App& command, Target& target);
// What decides the schedule of several ranks.
void AddSchedule(CLI::App& command, Target& target, double& link_bytes_per_second);
// The target, the schedule and the group.
void AddRanks(CLI::App& command, RankedOptions& options);

}  // namespace moe::cli
