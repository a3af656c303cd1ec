#pragma once

// The grammar of each command. CLI11 is slow to compile, so only this folder includes it.

#include <CLI/CLI.hpp>

namespace moe::cli {

void AddDemo(CLI::App& app);
void AddGenerate(CLI::App& app);
void AddChat(CLI::App& app);
void AddTokenize(CLI::App& app);
void AddPerplexity(CLI::App& app);
void AddServe(CLI::App& app);

void AddRun(CLI::App& app);
void AddImport(CLI::App& app);
void AddInspect(CLI::App& app);
void AddPlan(CLI::App& app);

void AddTrain(CLI::App& app);
void AddExport(CLI::App& app);

void AddDoctor(CLI::App& app);
void AddBench(CLI::App& app);
void AddTune(CLI::App& app);

}  // namespace moe::cli
