#include <cmath>
#include <limits>

#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {
namespace {

CLI::Option* AddWeight(CLI::App& command, const std::string& name, double& variable,
                       const std::string& help) {
  return command.add_option(name, variable, help)
      ->type_name("X")
      ->check(Within<double>(0, std::numeric_limits<float>::max(), "a number from 0 to 3.4e38"));
}

CLI::Option* AddDecay(CLI::App& command, const std::string& name, double& variable,
                      const std::string& help) {
  return command.add_option(name, variable, help)
      ->type_name("X")
      ->check(Within(0.0, std::nextafter(1.0, 0.0), "0 or more, and less than 1"));
}

// The help leaves out the form that gives the default, which is of use only on a resume.
void AddSwitch(CLI::App& command, const std::string& name, bool& variable, const char* help) {
  CLI::Option* on = command.add_flag_callback("--" + name, [&variable] { variable = true; }, help);
  CLI::Option* off =
      command.add_flag_callback("--no-" + name, [&variable] { variable = false; }, help);
  (variable ? on : off)->group("");
}

void AddBatchOptions(CLI::App& command, TrainSettings& settings) {
  command.option_defaults()->group("Batches");
  AddCount(command, "--batch", settings.batch, "Rows of a step, on all ranks together. Default 8");
  AddCount(command, "--micro-batch", settings.micro_batch,
           "Compute so many of them at a time, to save memory. Default: all");
  AddCount(command, "--length", settings.length,
           "Tokens of a row. Default: that of stored rows, or else 512,\nor the model's context "
           "length if less",
           2, kMaxStepTokens);
  AddSeed(command, settings.seed, "Of the data's order, and of new weights. Default 0");
  AddSwitch(command, "shuffle", settings.shuffle, "Read the data in order");
}

void AddOptimiserOptions(CLI::App& command, TrainSettings& settings) {
  Optimiser& optimiser = settings.optimiser;
  command.option_defaults()->group("Optimiser");
  command.add_option("--optimiser,--optimizer", settings.algorithm, "Default adamw")
      ->type_name("NAME")
      ->check(CLI::IsMember({"adamw", "sgd"}));
  AddWeight(command, "--lr", optimiser.learning_rate,
            "The learning rate. Default 0.001 for a config.json, and else 0.00005");
  AddCount(command, "--warmup", optimiser.warmup_steps, "Steps over which it rises. Default 0", 0);
  command.add_option("--schedule", settings.schedule, "Of the rate after that. Default constant")
      ->type_name("NAME")
      ->check(CLI::IsMember({"constant", "cosine"}));
  AddWeight(command, "--final-lr", optimiser.final_rate, "Where the cosine ends. Default 0");
  AddDecay(command, "--beta1", optimiser.beta1, "Of AdamW. Default 0.9");
  AddDecay(command, "--beta2", optimiser.beta2, "Of AdamW. Default 0.999");
  AddWeight(command, "--epsilon", optimiser.epsilon, "Of AdamW. Default 1e-8");
  AddDecay(command, "--momentum", optimiser.momentum, "Of SGD. Default 0");
  AddWeight(command, "--weight-decay", optimiser.weight_decay, "Default 0");
  AddSwitch(command, "decay-vectors", optimiser.decay_vectors,
            "Norms' weights and biases decay too");
  AddWeight(command, "--clip", optimiser.max_norm,
            "The largest norm of all gradients. Default 1; 0 never clips");
  AddWeight(command, "--balance-loss", optimiser.balance_loss,
            "Weight of the routers' balance loss. Default 0; try 0.01 on new weights");
  AddWeight(command, "--z-loss", optimiser.z_loss, "Weight of their z-loss. Default 0");
  AddWeight(command, "--bias-rate", optimiser.bias_rate,
            "Step of each router's bias towards an even load. Default 0.\n`export` refuses a model "
            "whose family has no such bias");
  command
      .add_option("--freeze", settings.frozen,
                  "Leave these parameters as they are; * is any text. May be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  AddSwitch(command, "recompute", settings.recompute,
            "Compute each layer again in the backward pass, to save memory");
}

void AddFp8Options(CLI::App& command, TrainSettings& settings) {
  command.option_defaults()->group("FP8");
  command
      .add_option("--fp8", settings.fp8,
                  "Compute the experts' products in FP8, scaled by this recipe. Default none")
      ->type_name("RECIPE")
      ->check(CLI::IsMember(Fp8Recipes()));
  AddCount(command, "--amax-history", settings.amax_history,
           "Steps that the delayed recipe remembers. Default 16", 1, 1024);
}

void AddRecordOptions(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Checkpoints and logs");
  command.add_flag("--resume", options.resume,
                   "Go on from the output, or from MODEL if there is none yet,\nwith the saved "
                   "settings unless they are given again");
  command
      .add_flag("--overwrite", options.overwrite, "Start again, and replace an output that exists")
      ->excludes("--resume");
  AddCount(command, "--save-every", options.settings.save_every,
           "Steps between saves. Default 0: at the end, and on Ctrl-C", 0);
  command.add_flag("--weights-only", options.weights_only,
                   "End with a smaller file, which cannot be resumed");
  AddOptional(command, "--log", options.log, "A line of JSON for each step; - is standard output")
      ->type_name("FILE");
  AddOptional(command, "--eval-data", options.eval_data,
              "Report the loss on all of this at the end")
      ->type_name("FILE");
  AddCount(command, "--eval-every", options.eval_every, "And after every N steps")
      ->needs("--eval-data");
}

}  // namespace

void AddTrain(CLI::App& app) {
  auto [command, options] = AddCommand(app, "train", "Train or fine-tune a language model", Train);
  AddModel(command, options.model, kModelOrConfigHelp);
  command.add_option("--data", options.data, "Text, JSON Lines, or input_ids in safetensors")
      ->required()
      ->type_name("FILE");
  AddCount(command, "--steps", options.steps, "In all, with those before a --resume")->required();
  AddOutput(command, options.output, "A .moe file, which runs and can be resumed");
  AddBatchOptions(command, options.settings);
  AddOptimiserOptions(command, options.settings);
  AddFp8Options(command, options.settings);
  AddRecordOptions(command, options);
  AddRanks(command, options);
  command.parse_complete_callback([&parsed = command, &given = options] {
    TrainSettings& settings = given.settings;
    settings.dtype = given.target.dtype == Precision::kF32 ? "f32" : "bf16";
    TrainSettings::ForEach(settings, [&](const std::string& name, const auto& /*value*/) {
      const CLI::Option* off = parsed.get_option_no_throw("--no-" + name);
      if (parsed.count("--" + name) > 0 || (off != nullptr && !off->empty()))
        settings.given.insert(name);
    });
    // Only the checkpoint knows which optimiser it has.
    if (given.resume && !settings.given.contains("optimiser")) return;
    if (const std::string misfit = settings.Misfit(); !misfit.empty())
      throw CLI::ValidationError(misfit);
  });
}

void AddExport(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "export", "Write a model as a folder that transformers loads", Export);
  AddModel(command, options.model);
  AddOutput(command, options.output, "A folder")->type_name("FOLDER");
  const auto set_dtype = [&dtype = options.dtype](const std::string& name) {
    dtype = name == "f32" ? Precision::kF32 : Precision::kBf16;
  };
  command.add_option_function<std::string>("--dtype", set_dtype, "Default: the stored type")
      ->type_name("TYPE")
      ->check(CLI::IsMember({"bf16", "f32"}));
}

}  // namespace moe::cli
