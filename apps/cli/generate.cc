#include <algorithm>
#include <optional>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generator.h"
#include "cli/interrupt.h"
#include "cli/json.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/rank.h"
#include "cli/trace_file.h"

namespace moe::cli {
namespace {

Request MakeRequest(const GenerateOptions& options, const std::string& text,
                    const Tokenizer& tokenizer, const CheckpointInfo& info) {
  // For their errors, which those of the whole prompt could not pin on one source.
  const std::string file = options.prompt_file.value_or("");
  EncodeNamed(tokenizer, options.prompt_file ? "--prompt-file " + file : "--prompt", text);
  if (options.system) EncodeNamed(tokenizer, "--system", *options.system);

  Request request{.max_tokens = options.max_tokens, .sampling = options.sampling};
  if (options.raw) {
    request.prompt = tokenizer.Encode(text, {.parse_special = true, .add_special = true}).value();
    request.stop_tokens.assign(info.stop_tokens.begin(), info.stop_tokens.end());
    request.continues_text = !text.empty();
    if (request.prompt.empty()) throw Failure("the prompt is empty");
    return request;
  }
  const Result<Tokens> stop_tokens = tokenizer.ChatStopTokens();
  if (!stop_tokens) {
    const std::string_view cause = stop_tokens.error().message();
    const bool offers_raw = cause.find("--raw") != std::string_view::npos;
    throw Failure(cause, offers_raw ? "" : "; pass --raw to continue the prompt as plain text");
  }
  CheckEffort(tokenizer, options);
  std::vector<Message> messages;
  if (options.system) messages.push_back({"system", *options.system});
  messages.push_back({"user", text});
  request.prompt = tokenizer.EncodeChat(messages, options.reasoning_effort).value();
  request.stop_tokens = *stop_tokens;
  request.is_chat = true;
  if (!options.json) request.stream_reasoning = WriteToError;
  return request;
}

// What rank 0 alone needs.
struct Question {
  Question(const GenerateOptions& options, const Checkpoint& checkpoint, const CheckpointInfo& info)
      : tokenizer(Tokenizer::Create(checkpoint).value()),
        request(MakeRequest(options,
                            options.prompt_file ? ReadAll(*options.prompt_file) : options.prompt,
                            tokenizer, info)) {
    if (std::ssize(request.prompt) < info.context_length) return;
    throw Failure("the prompt has ", request.prompt.size(), " tokens, which leaves no room in the ",
                  "model's context length of ", info.context_length);
  }

  Tokenizer tokenizer;
  Request request;
};

// Collective. For each MoE layer, how many tokens each expert took.
Json ExpertLoad(const Rank& rank, Context& context, const CheckpointInfo& info) {
  std::vector<int64_t> mine(info.moe_layers * info.experts);
  context.ReadLoad(mine).value();
  const std::vector<int64_t> load = rank.Sum("summing the experts' load", mine);
  Json layers = Json::array();
  for (auto layer = load.begin(); layer != load.end(); layer += info.experts) {
    layers.push_back(std::vector(layer, layer + info.experts));
  }
  return layers;
}

void PrintLoad(const Json& layers) {
  Print("\ntokens that each expert took\n");
  int index = 0;
  for (const Json& layer : layers) {
    Print(Left(Cat("layer ", index++), 9));
    for (const Json& tokens : layer) Print(Right(Text(tokens), 5));
    Print("\n");
  }
}

void Report(const GenerateOptions& options, const Rank& rank, const Model& model,
            const Request& request, const Answer& answer, const Json& load) {
  if (options.json) {
    Json report = {{"prompt_ids", request.prompt},
                   {"generated_ids", answer.ids},
                   {"text", answer.text},
                   {"finish_reason", NameOf(answer.finish)},
                   {"seed", options.sampling.seed},
                   {"device", model.device_kind()},
                   {"device_name", model.device_name()},
                   {"ranks", rank.size()},
                   {"transport", rank.transport()},
                   {"prefill_tokens_per_second", answer.prefill_rate()},
                   {"decode_tokens_per_second", answer.decode_rate()}};
    if (!answer.reasoning.empty()) report["reasoning"] = answer.reasoning;
    if (options.expert_load) report["expert_load"] = load;
    PrintJson(report);
    return;
  }
  Print("\n");
  if (options.expert_load) PrintLoad(load);
  Note(answer.Speed(), " on ", rank.Place(model.device_name()),
       options.sampling.temperature > 0 ? Cat("; seed ", options.sampling.seed) : "",
       answer.finish == Finish::kLength ? "; cut short by --max-tokens" : "",
       answer.finish == Finish::kContext ? "; cut short by the model's context length" : "");
}

void GenerateOnRank(const GenerateOptions& options, const Rank& rank,
                    const Checkpoint& checkpoint) {
  const CheckpointInfo info = LanguageInfoOf(checkpoint);
  if (options.expert_load && info.experts == 0) {
    throw Failure("--expert-load needs a model whose MoE layers all have one number of experts");
  }
  rank.RequireOnAllOrNone("--expert-load", options.expert_load);
  rank.RequireOnAllOrNone("--trace", options.trace.has_value());
  if (options.trace && rank.leads()) {
    std::vector<std::filesystem::path> in_use = FilesOf(options.model);
    if (options.prompt_file) in_use.emplace_back(*options.prompt_file);
    CheckOutput("--trace", *options.trace, in_use);
  }
  std::optional<Question> question;
  const int64_t length = rank.Decide(
      [&] { return std::ssize(question.emplace(options, checkpoint, info).request.prompt); });

  const Model model = rank.Load(checkpoint);
  Generator generator(rank, model, std::min(length + options.max_tokens, info.context_length),
                      options.expert_load);
  TraceFile file(options.trace, model);
  if (options.trace) file.trace()->Follow(generator.context()).value();
  std::optional<InterruptScope> interruptible;
  Answer answer;
  if (question) {
    NoteIdleSettings(options, checkpoint);
    if (!options.heading.empty() && !options.json) {
      Note(options.heading, "\n");
      Print(options.prompt);
    }
    interruptible.emplace();
    answer =
        generator.Generate(question->tokenizer, question->request, [&](std::string_view piece) {
          if (!options.json) WriteToOutput(piece);
        });
  } else {
    generator.Serve();
  }
  const Json load = options.expert_load ? ExpertLoad(rank, generator.context(), info) : Json();
  rank.Decide([&] {  // The reader may be slow.
    Report(options, rank, model, question->request, answer, load);
    return 0;
  });
  file.Write(rank);
}

}  // namespace

void Generate(const GenerateOptions& options) { GenerateFrom(options, OpenModel); }

void GenerateFrom(const GenerateOptions& options, Checkpoint (*open)(const std::string&)) {
  OnEachRank(options, open, std::bind_front(GenerateOnRank, std::cref(options)));
}

}  // namespace moe::cli
