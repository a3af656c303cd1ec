#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <optional>
#include <stop_token>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/generator.h"
#include "cli/interrupt.h"
#include "cli/models.h"
#include "cli/rank.h"

namespace moe::cli {
namespace {

constexpr int64_t kDefaultContext = 8192;
// Large, so that chats with neighbouring seeds share no answer's noise.
constexpr uint64_t kSeedStride = 0x9E3779B97F4A7C15;

int64_t ContextLength(const ChatOptions& options, const Checkpoint& checkpoint) {
  const int64_t longest = LanguageInfoOf(checkpoint).context_length;
  if (options.context <= longest) {
    return options.context > 0 ? options.context : std::min(kDefaultContext, longest);
  }
  throw Failure("--context ", options.context, " is past the model's context length of ", longest);
}

// The lines of standard input. Unlike a stream's, its wait can be given up.
class LineReader {
 public:
  // Gives false at the end of the input, and once `stop` is.
  bool Read(std::string& line, const std::stop_token& stop) {
    size_t end = unread_.find('\n');
    while (end == std::string::npos && !ended_) {
      if (stop.stop_requested()) return false;
      const size_t searched = unread_.size();
      Fill(stop.stop_possible() ? kPatienceMilliseconds : -1);
      end = unread_.find('\n', searched);
    }
    if (unread_.empty()) return false;
    line = unread_.substr(0, end);
    unread_.erase(0, line.size() + 1);
    return true;
  }

 private:
  static constexpr int kPatienceMilliseconds = 100;

  void Fill(int milliseconds) {
    pollfd readable = {STDIN_FILENO, POLLIN, 0};
    if (poll(&readable, 1, milliseconds) <= 0) return;
    std::array<char, 4096> block;
    const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
    if (count >= 0) {
      unread_.append(block.data(), count);
      ended_ = count == 0;
    } else if (errno != EINTR && errno != EAGAIN) {
      const char* cause = std::strerror(errno);
      throw Failure("cannot read standard input: ", cause);
    }
  }

  std::string unread_;
  bool ended_ = false;
};

// Rank 0's side of a chat.
class Conversation {
 public:
  Conversation(const ChatOptions& options, const Checkpoint& checkpoint)
      : options_(options),
        context_length_(ContextLength(options, checkpoint)),
        tokenizer_(Tokenizer::Create(checkpoint).value()),
        stop_tokens_(StopTokens(tokenizer_)) {
    if (options.system) EncodeNamed(tokenizer_, "--system", *options.system);
    CheckEffort(tokenizer_, options);
    Reset();
  }

  // Reads up to the next message that can be answered. Gives false at the end of the input, and
  // once `stop` is.
  bool Listen(const std::stop_token& stop) {
    if (terminal_ && prompt_.empty()) {
      Note("/reset forgets the conversation, Ctrl-C stops an answer, and Ctrl-D leaves.");
    }
    for (std::string line; ReadLine(line, stop);) {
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
  void Reply(const Rank& rank, Generator& generator) {
    const InterruptScope interruptible;
    // The noise depends on the seed and the position alone, and positions recur after /reset.
    Sampling sampling = options_.sampling;
    sampling.seed += kSeedStride * answers_++;
    const Request request{.prompt = prompt_,
                          .stop_tokens = stop_tokens_,
                          .max_tokens = options_.max_tokens,
                          .sampling = sampling,
                          .is_chat = true,
                          .stream_reasoning = WriteToError};
    const Answer answer = generator.Generate(tokenizer_, request, WriteToOutput);
    rank.Decide([&] {  // The reader may be slow.
      Print("\n");
      Note(answer.Speed(), sampling.temperature > 0 ? Cat("; seed ", options_.sampling.seed) : "",
           answer.finish == Finish::kLength ? "; cut short by --max-tokens" : "");
      if (answer.finish == Finish::kContext) Note(ContextIsFull());
      return 0;
    });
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

  bool ReadLine(std::string& line, const std::stop_token& stop) {
    if (terminal_) WriteToError("\n> ");
    if (!input_.Read(line, stop)) return false;
    ++lines_;
    if (line.ends_with('\r')) line.pop_back();
    return true;
  }

  std::vector<Message> Opening() const {
    if (!options_.system) return {};
    return {Message{"system", *options_.system}};
  }

  void Reset() { messages_ = Opening(); }

  Result<Tokens> Encode(const std::vector<Message>& messages) const {
    return tokenizer_.EncodeChat(messages, options_.reasoning_effort);
  }

  // A message that cannot be answered is explained, forgotten, and gives false.
  bool Accept(const std::string& text) {
    messages_.push_back({"user", text});
    const Result<Tokens> prompt = Encode(messages_);
    if (prompt && std::ssize(*prompt) < context_length_) {
      prompt_ = *prompt;
      return true;
    }
    Complain("line ", lines_, ": ",
             prompt ? WhyTooLong(text, std::ssize(*prompt)) : prompt.error().what());
    messages_.pop_back();
    refused_ = true;
    return false;
  }

  // `total` counts the whole prompt that ends with `text`. An answer needs one token more.
  std::string WhyTooLong(const std::string& text, int64_t total) const {
    const int64_t length = std::ssize(tokenizer_.Encode(text).value());
    const int64_t room = std::max<int64_t>(context_length_ - 1 - (total - length), 0);
    std::vector<Message> afresh = Opening();
    afresh.push_back({"user", text});
    const bool fits_afresh = std::ssize(Encode(afresh).value()) < context_length_;
    return Cat("the message has ", Count(length, "token"), ", but the context of ", context_length_,
               " has room for ", room, "; ", fits_afresh ? "/reset makes room" : "shorten it",
               ", or pass a larger --context");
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
  LineReader input_;
  int64_t lines_ = 0;
  uint64_t answers_ = 0;
  bool refused_ = false;
};

void ChatOnRank(const ChatOptions& options, const Rank& rank, const Checkpoint& checkpoint) {
  const int64_t context_length = ContextLength(options, checkpoint);
  std::optional<Conversation> conversation;
  if (rank.leads()) conversation.emplace(options, checkpoint);
  Generator generator(rank, rank.Load(checkpoint), context_length);
  if (conversation) NoteIdleSettings(options, checkpoint);
  const auto listen = [&](const std::stop_token& failed) { return conversation->Listen(failed); };
  while (rank.Await(listen) != 0) {
    if (conversation) {
      conversation->Reply(rank, generator);
    } else {
      generator.Serve();
      rank.Decide({});  // While rank 0 prints the end of the answer.
    }
  }
  if (conversation && conversation->failed()) throw QuietFailure();
}

}  // namespace

void Chat(const ChatOptions& options) {
  OnEachRank(options, OpenModel, std::bind_front(ChatOnRank, std::cref(options)));
}

}  // namespace moe::cli
