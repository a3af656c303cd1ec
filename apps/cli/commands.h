#pragma once

// Each command and its options. A command that fails throws, and main prints the one line.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/train/settings.h"
#include "engine/engine.h"
#include "engine/experimental/tools.h"
#include "engine/experimental/tuning.h"

namespace moe::cli {

struct ModelOptions {
  std::string model;  // A .moe file, a Hugging Face folder or a hub name.
  Target target;
};

// Of a command that can run on several ranks.
struct RankedOptions : ModelOptions {
  int ranks = 0;  // 0 is as many as a launcher started, or else the default.
  int default_ranks = 1;
  GroupOptions group;
};

// What `generate` and `chat` share.
struct TextOptions : RankedOptions {
  std::optional<std::string> system;
  std::optional<std::string> reasoning_effort;
  int64_t max_tokens = 512;  // Of one answer.
  Sampling sampling;
  std::vector<std::string> sampler_options;  // Those given of --top-k, --top-p and --seed.
};

struct GenerateOptions : TextOptions {
  std::string prompt;
  std::optional<std::string> prompt_file;
  std::optional<std::string> trace;
  bool raw = false;
  bool expert_load = false;
  bool json = false;
  std::string heading;  // If any, it comes before the text, and the prompt is printed too.
};
void Generate(const GenerateOptions& options);
void GenerateFrom(const GenerateOptions& options, Checkpoint (*open)(const std::string&));
void Demo(const GenerateOptions& options);

struct ChatOptions : TextOptions {
  int64_t context = 0;  // 0 takes the default.
};
void Chat(const ChatOptions& options);

struct RunOptions : RankedOptions {
  std::string input;
  std::string output;
  bool record_routing = false;
  std::optional<std::string> replay_routing;
  std::optional<std::string> trace;
};
void Run(const RunOptions& options);

struct ImportOptions {
  std::string source;
  std::string output;
  std::optional<std::string> quantisation;
};
void Import(const ImportOptions& options);

struct ExportOptions {
  std::string model;
  std::string output;
  std::optional<Precision> dtype;
};
void Export(const ExportOptions& options);

struct TrainOptions : RankedOptions {
  std::string data;
  std::string output;
  int64_t steps = 0;  // In all, with those before a resume.
  TrainSettings settings;
  std::optional<std::string> log;
  std::optional<std::string> eval_data;
  int64_t eval_every = 0;
  bool resume = false;
  bool overwrite = false;
  bool weights_only = false;
};
void Train(const TrainOptions& options);

struct TokenizeOptions {
  std::string model;
  bool plain = false;
};
void Tokenize(const TokenizeOptions& options);

struct PerplexityOptions : RankedOptions {
  std::string text;
  int64_t length = 0;      // Of a window. 0 takes the default.
  int64_t max_tokens = 0;  // 0 is all.
  bool json = false;
};
void Perplexity(const PerplexityOptions& options);

struct InspectOptions : ModelOptions {
  bool json = false;
  bool dot = false;
  bool graph = false;
  bool verify = false;
};
void Inspect(const InspectOptions& options);

struct PlanOptions : ModelOptions {
  experimental::PlanOptions plan;
  bool predict = false;
  bool json = false;
};
void Plan(const PlanOptions& options);

struct DoctorOptions {
  Target target;
  bool json = false;
};
void Doctor(const DoctorOptions& options);
void ServeProbes();

struct TuneOptions : ModelOptions {
  experimental::TuneOptions sizes;
  bool json = false;
};
void Tune(const TuneOptions& options);

// In the benchmarks, an empty list or a 0 takes a default that suits the device.

// Equal groups of `rows` rows, each times its own weights of n x k.
struct GemmShape {
  int64_t groups;
  int64_t rows;
  int64_t n;
  int64_t k;
};

struct BenchGemmOptions {
  Target target;
  std::vector<GemmShape> shapes;
  bool json = false;
};
void BenchGemm(const BenchGemmOptions& options);

struct BenchLayerOptions {
  Target target;
  std::vector<std::string> shapes;
  LayerOptions sizes;  // Of one more shape, unless all 0.
  std::vector<int64_t> tokens;
  bool fp8 = false;
  std::optional<std::string> quantisation;
  bool steps = false;
  bool json = false;
};
std::vector<std::string> LayerShapeNames();
void BenchLayer(const BenchLayerOptions& options);

struct BenchOverlapOptions {
  Target target;
  std::vector<std::string> shapes;
  LayerOptions sizes;  // Of one more shape, unless all 0.
  std::vector<int64_t> tokens = {4096, 16384};
  std::vector<double> link_speeds = {50, 150, 400};  // In GB/s.
  int ranks = 8;
  std::optional<std::string> trace;
  bool padded = false;
  bool train = false;
  bool json = false;
};
std::vector<std::string> OverlapShapeNames();
void BenchOverlap(const BenchOverlapOptions& options);

struct Prompts {
  int64_t count;
  int64_t length;
};
struct BenchModelOptions : RankedOptions {
  std::vector<Prompts> prefills;
  std::vector<int64_t> batches;
  int64_t context = 0;
  int64_t decode_steps = 0;
  int64_t chunk_tokens = 0;
  bool json = false;
};
void BenchModel(const BenchModelOptions& options);

struct BenchCollectiveOptions : RankedOptions {
  std::vector<std::string> parts;  // Empty is all.
  std::vector<int64_t> bytes = {16 << 10, 1 << 20, 32 << 20};
  // For the fused products: an MLP whose width the ranks share.
  int64_t hidden = 4096;
  int64_t width = 14336;
  std::vector<int64_t> rows = {16, 512, 4096};
  bool nccl = false;
  bool json = false;
};
std::vector<std::string> CollectivePartNames();
void BenchCollective(const BenchCollectiveOptions& options);

// Parses the arguments and runs their command. Returns the exit status, unless the command throws.
int RunCommandLine(int argc, char** argv);

}  // namespace moe::cli
