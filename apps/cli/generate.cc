#include <algorithm>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generator.h"
#include "cli/interrupt.h"
#include "cli/json.h"
#include "cli/models.h"

namespace moe::cli {
namespace {

Request MakeRequest(const GenerateOptions& options, const std::string& text,
                    const Tokenizer& tokenizer, const CheckpointInfo& info) {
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
  std::vector<Message> messages;
  if (options.system) messages.push_back({"system", *options.system});
  messages.push_back({"user", text});
  request.prompt = tokenizer.EncodeChat(messages).value();
  request.stop_tokens = *stop_tokens;
  return request;
}

void Report(const GenerateOptions& options, const Model& model, const Request& request,
            const Answer& answer) {
  if (options.json) {
    PrintJson({{"prompt_ids", request.prompt},
               {"generated_ids", answer.ids},
               {"text", answer.text},
               {"finish_reason", NameOf(answer.finish)},
               {"seed", options.sampling.seed},
               {"device", model.device_kind()},
               {"device_name", model.device_name()},
               {"prefill_tokens_per_second", answer.prefill_rate()},
               {"decode_tokens_per_second", answer.decode_rate()}});
    return;
  }
  Print("\n");
  Note(answer.Speed(), " on ", model.device_name(),
       options.sampling.temperature > 0 ? Cat("; seed ", options.sampling.seed) : "",
       answer.finish == Finish::kLength ? "; cut short by --max-tokens" : "",
       answer.finish == Finish::kContext ? "; cut short by the model's context length" : "");
}

}  // namespace

void Generate(const GenerateOptions& options) {
  const std::string text = options.prompt_file ? ReadAll(*options.prompt_file) : options.prompt;
  const Checkpoint checkpoint = OpenModel(options.model);
  const CheckpointInfo info = LanguageInfoOf(checkpoint);
  const Tokenizer tokenizer = Tokenizer::Create(checkpoint).value();
  const Request request = MakeRequest(options, text, tokenizer, info);
  const int64_t length = std::ssize(request.prompt);
  if (length >= info.context_length) {
    throw Failure("the prompt has ", length, " tokens, which leaves no room in the model's ",
                  "context length of ", info.context_length);
  }

  const Model model = LoadModel(checkpoint, options.target);
  Generator generator(model, std::min(length + options.max_tokens, info.context_length));
  const InterruptScope interruptible;
  const Answer answer = generator.Generate(tokenizer, request, [&](std::string_view piece) {
    if (!options.json) WriteToOutput(piece);
  });
  Report(options, model, request, answer);
}

}  // namespace moe::cli
