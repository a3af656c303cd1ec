#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <optional>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generator.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/rank.h"

namespace moe::cli {
namespace {

constexpr int64_t kDefaultContext = 8192;

int64_t ContextLength(const ChatOptions& options, const Checkpoint& checkpoint) {
  const int64_t longest = LanguageInfoOf(checkpoint).context_length;
  if (options.context <= longest) {
    return options.context > 0 ? options.context : std::min(kDefaultContext, longest);
  }
  throw Failure("--context ", options.context, " is past the model's context length of ", longest);
}

// Rank 0's side of a chat.
class Conversation {
 public:
  Conversation(const ChatOptions& options, const Checkpoint& checkpoint)
      : options_(options),
        context_length_(ContextLength(options, checkpoint)),
        tokenizer_(Tokenizer::Create(checkpoint).value()),
        stop_tokens_(StopTokens(tokenizer_)) {
    Reset();
  }

  // Reads up to the next message that can be answered. Gives false at the end of the input.
  bool Listen() {
    if (terminal_ && prompt_.empty()) {
      Note("/reset forgets the conversation, Ctrl-C stops an answer, and Ctrl-D leaves.");
    }
    for (std::string line; ReadLine(line);) {
      if (line == "/reset") {
        Reset();
      } else if (!line.empty() && Accept(line)) {
        return true;
      }
    }
    if (terminal_) WriteToError("\n");
    return false;
  }

  // Prints the answer to that message.
  void Reply(Generator& generator) {
    const InterruptScope interruptible;
    const Answer answer = generator.Generate(
        tokenizer_, {prompt_, stop_tokens_, options_.max_tokens, options_.sampling}, WriteToOutput);
    Print("\n");
    Note(answer.Speed(), answer.finish == Finish::kLength ? "; cut short by --max-tokens" : "");
    if (answer.finish == Finish::kContext) Note(ContextIsFull());
    if (answer.ids.empty()) {
      messages_.pop_back();
    } else {
      messages_.push_back({"assistant", answer.text});
    }
    ForgiveControlC();
    if (Interrupted()) throw Failure("interrupted");
  }

  // A person has seen each refusal, but a script learns of one only by the exit status.
  bool failed() const { return refused_ && !terminal_; }

 private:
  static Tokens StopTokens(const Tokenizer& tokenizer) {
    const Result<Tokens> stop_tokens = tokenizer.ChatStopTokens();
    if (stop_tokens) return *stop_tokens;
    throw Failure(stop_tokens.error().message(), "; `engine generate --raw` continues plain text");
  }

  bool ReadLine(std::string& line) const {
    if (terminal_) WriteToError("\n> ");
    if (!std::getline(std::cin, line)) return false;
    if (line.ends_with('\r')) line.pop_back();
    return true;
  }

  void Reset() {
    messages_.clear();
    if (options_.system) messages_.push_back({"system", *options_.system});
  }

  // A message that cannot be answered is explained, forgotten, and gives false.
  bool Accept(const std::string& text) {
    messages_.push_back({"user", text});
    const Result<Tokens> prompt = tokenizer_.EncodeChat(messages_);
    if (prompt && std::ssize(*prompt) < context_length_) {
      prompt_ = *prompt;
      return true;
    }
    Complain(prompt ? ContextIsFull() : prompt.error().what());
    messages_.pop_back();
    refused_ = true;
    return false;
  }

  std::string ContextIsFull() const {
    return Cat("the context of ", context_length_, " tokens is full; /reset starts again, and ",
               "--context sets its size");
  }

  const ChatOptions& options_;
  const bool terminal_ = isatty(STDIN_FILENO) != 0;
  int64_t context_length_;
  Tokenizer tokenizer_;
  Tokens stop_tokens_;
  std::vector<Message> messages_;
  Tokens prompt_;  // Of the latest message that was accepted.
  bool refused_ = false;
};

void ChatOnRank(const ChatOptions& options, const Rank& rank, const Checkpoint& checkpoint) {
  const int64_t context_length = ContextLength(options, checkpoint);
  std::optional<Conversation> conversation;
  if (rank.leads()) conversation.emplace(options, checkpoint);
  Generator generator(rank, rank.Load(checkpoint), context_length);
  while (rank.Decide([&] { return conversation->Listen(); }) != 0) {
    conversation ? conversation->Reply(generator) : generator.Serve();
  }
  if (conversation && conversation->failed()) throw QuietFailure();
}

}  // namespace

void Chat(const ChatOptions& options) {
  OnEachRank(options, OpenModel, std::bind_front(ChatOnRank, std::cref(options)));
}

}  // namespace moe::cli
