#pragma once

// Each command and its options. A command that fails throws, and main prints the one line.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace moe::cli {

struct ModelOptions {
  std::string model;  // A .moe file, a Hugging Face folder or a hub name.
  Target target;
};

// What `generate` and `chat` share.
struct TextOptions : ModelOptions {
  std::optional<std::string> system;
  int64_t max_tokens = 512;  // Of one answer.
  Sampling sampling;
};

struct GenerateOptions : TextOptions {
  std::string prompt;
  std::optional<std::string> prompt_file;
  bool raw = false;
  bool json = false;
};
void Generate(const GenerateOptions& options);

struct ChatOptions : TextOptions {
  int64_t context = 0;  // 0 takes the default.
};
void Chat(const ChatOptions& options);

struct RunOptions : ModelOptions {
  std::string input;
  std::string output;
  bool record_routing = false;
  std::optional<std::string> replay_routing;
};
void Run(const RunOptions& options);

struct ImportOptions {
  std::string source;
  std::string output;
};
void Import(const ImportOptions& options);

struct TokenizeOptions {
  std::string model;
  bool plain = false;
};
void Tokenize(const TokenizeOptions& options);

struct InspectOptions : ModelOptions {
  bool json = false;
  bool dot = false;
  bool graph = false;
  bool verify = false;
};
void Inspect(const InspectOptions& options);

struct PlanOptions : ModelOptions {
  int64_t tokens = 1;
  bool decode = false;
  bool json = false;
};
void Plan(const PlanOptions& options);

// In the benchmarks, an empty list or a 0 takes a default that suits the device.

struct BenchLayerOptions {
  Target target;
  std::vector<std::string> shapes;
  LayerOptions sizes;  // Of one more shape, unless all 0.
  std::vector<int64_t> tokens;
  bool steps = false;
  bool json = false;
};
std::vector<std::string> LayerShapeNames();
void BenchLayer(const BenchLayerOptions& options);

struct Prompts {
  int64_t count;
  int64_t length;
};
struct BenchModelOptions : ModelOptions {
  std::vector<Prompts> prefills;
  std::vector<int64_t> batches;
  int64_t context = 0;
  int64_t decode_steps = 0;
  int64_t chunk_tokens = 0;
  bool json = false;
};
void BenchModel(const BenchModelOptions& options);

// Parses the arguments and runs their command. Returns the exit status, unless the command throws.
int RunCommandLine(int argc, char** argv);

}  // namespace moe::cli
