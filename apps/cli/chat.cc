#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generator.h"
#include "cli/interrupt.h"
#include "cli/models.h"

namespace moe::cli {
namespace {

constexpr int64_t kDefaultContext = 8192;

class Conversation {
 public:
  Conversation(const ChatOptions& options, const Checkpoint& checkpoint)
      : options_(options),
        context_length_(ContextLength(options, checkpoint)),
        tokenizer_(Tokenizer::Create(checkpoint).value()),
        stop_tokens_(StopTokens(tokenizer_)),
        generator_(LoadModel(checkpoint, options.target), context_length_) {
    Reset();
  }

  void Reset() {
    messages_.clear();
    if (options_.system) messages_.push_back({"system", *options_.system});
  }

  // Prints the answer. A message that cannot be answered is explained, forgotten, and gives false.
  bool Say(const std::string& text) {
    messages_.push_back({"user", text});
    const Result<Tokens> prompt = tokenizer_.EncodeChat(messages_);
    if (!prompt || std::ssize(*prompt) >= context_length_) {
      Complain(prompt ? ContextIsFull() : prompt.error().what());
      messages_.pop_back();
      return false;
    }
    const Answer answer = Reply(*prompt);
    Print("\n");
    Note(answer.Speed(), answer.finish == Finish::kLength ? "; cut short by --max-tokens" : "");
    if (answer.finish == Finish::kContext) Note(ContextIsFull());
    if (answer.ids.empty()) {
      messages_.pop_back();
    } else {
      messages_.push_back({"assistant", answer.text});
    }
    ForgiveControlC();
    EndIfInterrupted();
    return true;
  }

 private:
  static int64_t ContextLength(const ChatOptions& options, const Checkpoint& checkpoint) {
    const int64_t longest = LanguageInfoOf(checkpoint).context_length;
    if (options.context <= longest) {
      return options.context > 0 ? options.context : std::min(kDefaultContext, longest);
    }
    throw Failure("--context ", options.context, " is past the model's context length of ",
                  longest);
  }

  static Tokens StopTokens(const Tokenizer& tokenizer) {
    const Result<Tokens> stop_tokens = tokenizer.ChatStopTokens();
    if (stop_tokens) return *stop_tokens;
    throw Failure(stop_tokens.error().message(), "; `engine generate --raw` continues plain text");
  }

  std::string ContextIsFull() const {
    return Cat("the context of ", context_length_, " tokens is full; /reset starts again, and ",
               "--context sets its size");
  }

  Answer Reply(const Tokens& prompt) {
    const InterruptScope interruptible;
    return generator_.Generate(
        tokenizer_, {prompt, stop_tokens_, options_.max_tokens, options_.sampling}, WriteToOutput);
  }

  const ChatOptions& options_;
  int64_t context_length_;
  Tokenizer tokenizer_;
  Tokens stop_tokens_;
  Generator generator_;
  std::vector<Message> messages_;
};

}  // namespace

void Chat(const ChatOptions& options) {
  Conversation conversation(options, OpenModel(options.model));
  const bool terminal = isatty(STDIN_FILENO) != 0;
  if (terminal) Note("/reset forgets the conversation, Ctrl-C stops an answer, and Ctrl-D leaves.");
  bool all_answered = true;
  for (std::string line;;) {
    if (terminal) WriteToError("\n> ");
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    if (line == "/reset") {
      conversation.Reset();
    } else if (!line.empty() && !conversation.Say(line)) {
      all_answered = false;
    }
  }
  if (terminal) WriteToError("\n");
  if (!terminal && !all_answered) throw QuietFailure();
}

}  // namespace moe::cli
