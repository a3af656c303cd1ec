#include "engine/text/reply.h"

#include <utility>

#include "engine/text/unicode.h"

namespace moe {
namespace {

// A model that writes more than this without opening a message is taken to have opened one.
constexpr size_t kMaxHeaderBytes = 128;

}  // namespace

std::optional<ChannelTokens> ChannelTokens::Of(const Tokenizer& tokenizer) {
  const std::optional<int32_t> start = tokenizer.Find("<|start|>");
  const std::optional<int32_t> channel = tokenizer.Find("<|channel|>");
  const std::optional<int32_t> message = tokenizer.Find("<|message|>");
  const std::optional<int32_t> end = tokenizer.Find("<|end|>");
  if (!start || !channel || !message || !end) return std::nullopt;
  return ChannelTokens{*start, *channel, *message, *end};
}

ReplyReader::ReplyReader(Detokenizer detokenizer, std::optional<ChannelTokens> channels)
    : detokenizer_(std::move(detokenizer)),
      channels_(channels),
      state_{.in_header = channels.has_value()} {}

ReplyReader::Pieces ReplyReader::Push(int32_t id) {
  Pieces pieces;
  if (!channels_ || (id != channels_->start && id != channels_->channel &&
                     id != channels_->message && id != channels_->end)) {
    Add(detokenizer_.Push(id), pieces);
    return pieces;
  }
  Add(detokenizer_.Finish(), pieces);
  state_.framed = true;
  if (id != channels_->message) {
    state_.in_header = true;
    state_.named = id == channels_->channel;
  } else if (state_.in_header) {
    BeginText();
  }
  state_.header.clear();
  return pieces;
}

ReplyReader::Pieces ReplyReader::Finish() {
  Pieces pieces;
  Add(detokenizer_.Finish(), pieces);
  // A reply with no frame at all is not lost, but a header that was cut short is no text.
  if (!state_.framed) pieces.answer += state_.header;
  state_ = {.in_header = channels_.has_value()};
  return pieces;
}

void ReplyReader::BeginText() {
  state_.in_header = state_.begun = false;
  state_.answers = !state_.named || text::TrimStart(state_.header).starts_with("final");
}

void ReplyReader::Add(const std::string& text, Pieces& pieces) {
  std::string unframed;
  if (state_.in_header) {
    state_.header += text;
    if (state_.header.size() <= kMaxHeaderBytes) return;
    BeginText();
    unframed = std::exchange(state_.header, {});
  }
  const std::string& added = unframed.empty() ? text : unframed;
  if (added.empty()) return;
  std::string& target = state_.answers ? pieces.answer : pieces.reasoning;
  const bool follows = std::exchange(state_.answers ? state_.answered : state_.reasoned, true);
  // Messages of one kind are paragraphs.
  if (!std::exchange(state_.begun, true) && follows) target += "\n\n";
  target += added;
}

}  // namespace moe
