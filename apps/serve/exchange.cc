#include "serve/exchange.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

namespace moe::serve {
namespace {

// A message of up to so many bytes, as that of a decoding step is, takes one collective, not two.
constexpr size_t kShortMessage = 2040;

// The two directions of Transfer. All ranks run one program, so values travel as they lie.
struct WireWriter {
  void Bytes(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  std::string bytes;
};
struct WireReader {
  void Bytes(void* data, size_t size) {
    if (size > bytes.size()) throw Error(MOE_CORRUPT, "the ranks run different versions");
    std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  }
  std::string_view bytes;
};

template <typename Wire, typename T, typename... Rest>
void Transfer(Wire& wire, T& value, Rest&... rest) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    wire.Bytes(&value, sizeof value);
  } else if constexpr (std::is_same_v<T, Job>) {
    auto& [id, rank, prompt, stop_tokens, max_tokens, sampling, logprobs, counts_prompt] = value;
    Transfer(wire, id, rank, prompt, stop_tokens, max_tokens, sampling, logprobs, counts_prompt);
  } else if constexpr (std::is_same_v<T, Event>) {
    auto& [id, token, end, cached_tokens, logprob, likeliest] = value;
    Transfer(wire, id, token, end, cached_tokens, logprob, likeliest);
  } else if constexpr (std::is_same_v<T, Report>) {
    auto& [events, stats, expert_load, signalled, balance] = value;
    Transfer(wire, events, stats, expert_load, signalled, balance);
  } else {
    auto count = static_cast<uint32_t>(value.size());
    Transfer(wire, count);
    value.resize(count);
    for (auto& element : value) Transfer(wire, element);
  }
  if constexpr (sizeof...(rest) > 0) Transfer(wire, rest...);
}

// Each rank's message, of any length.
std::vector<std::string> GatherMessages(const Group& group, const std::string& what,
                                        std::string mine) {
  struct Head {
    uint64_t size;
    char start[kShortMessage];
  } head = {mine.size(), {}};
  mine.copy(head.start, kShortMessage);
  const std::vector<Head> heads = group.AllGather<Head>(what, {&head, 1}).value();

  const size_t longest = std::ranges::max_element(heads, {}, &Head::size)->size;
  const size_t tail = std::max(longest, kShortMessage) - kShortMessage;
  std::vector<char> tails;
  if (tail > 0) {
    mine.resize(longest);
    tails = group.AllGather<char>(what, std::span(mine).last(tail)).value();
  }
  std::vector<std::string> messages(heads.size());
  for (size_t rank = 0; rank < heads.size(); ++rank) {
    const size_t start = std::min<size_t>(heads[rank].size, kShortMessage);
    messages[rank].assign(heads[rank].start, start);
    messages[rank].append(tails.data() + rank * tail, heads[rank].size - start);
  }
  return messages;
}

}  // namespace

void ShareOrders(const Group* group, Turn& turn, Orders& orders) {
  if (group == nullptr) return;
  WireWriter writer;
  if (group->rank() == 0) Transfer(writer, turn, orders.jobs, orders.cancellations);
  const auto messages = GatherMessages(*group, "waiting for requests", std::move(writer.bytes));
  WireReader reader{messages.front()};
  if (group->rank() > 0) Transfer(reader, turn, orders.jobs, orders.cancellations);
}

std::vector<Report> GatherReports(const Group* group, Report mine) {
  std::vector<Report> reports;
  WireWriter writer;
  if (group == nullptr || group->rank() == 0) {
    reports.push_back(std::move(mine));
  } else {
    Transfer(writer, mine);
  }
  if (group == nullptr) return reports;
  const auto messages = GatherMessages(*group, "reporting tokens", std::move(writer.bytes));
  for (int rank = 1; group->rank() == 0 && rank < group->size(); ++rank) {
    WireReader reader{messages[rank]};
    Transfer(reader, reports.emplace_back());
  }
  return reports;
}

}  // namespace moe::serve
