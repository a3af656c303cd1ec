#include "cli/rank.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>

#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "ranks/launch.h"

namespace moe::cli {
namespace {

using Body = std::function<void(const Rank&)>;

// A launcher ends all its processes once one has failed, so the others leave rank 0 time to report:
// a moment if it failed first, and longer if it has yet to hear of the cause.
constexpr std::chrono::milliseconds kPrintingTime{300};
constexpr std::chrono::milliseconds kHearingTime{3000};

struct Decision {
  int64_t made = 0;
  int64_t value = 0;
};

// Every rank gets rank 0's.
Result<Decision> Share(const Group& group, const Decision& mine) {
  const auto all = group.AllGather("waiting for rank 0", std::span(&mine, 1));
  if (!all) return all.error();
  return all->front();
}

// Tells the other ranks that there is no decision yet, until `stop`. Throws if the group fails.
void Beat(const std::stop_token& stop, const Group& group, double seconds) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  const auto stopping = [&] { return stop.stop_requested(); };
  while (!stopped.wait_for(lock, stop, std::chrono::duration<double>(seconds), stopping)) {
    Share(group, {}).value();
  }
}

// How a rank ended, if badly.
struct Fault {
  std::exception_ptr exception;
  bool second_hand = false;  // It may only be the echo of another rank's.
  bool from_rank_0 = false;  // It is the echo of rank 0's.
};

Fault Attempt(const Group& group, const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const Error& error) {
    group.Abort(error.what());
    const bool second_hand = error.code() == MOE_UNAVAILABLE;
    return {std::current_exception(), second_hand,
            second_hand && error.message().find("rank 0 gave up") != std::string_view::npos};
  } catch (const std::exception& error) {
    group.Abort(error.what());
    return {std::current_exception()};
  }
}

void OnThreads(const RankedOptions& options, int ranks, const Body& body) {
  const std::vector<Group> groups = Group::CreateThreads(ranks, options.group).value();
  std::vector<Fault> faults(groups.size());
  const auto run = [&](size_t rank) { body(Rank(options, &groups[rank])); };
  {
    std::vector<std::jthread> others;
    faults[0] = Attempt(groups[0], [&] {
      others.reserve(groups.size());
      for (size_t rank = 1; rank < groups.size(); ++rank) {
        others.emplace_back(
            [&, rank] { faults[rank] = Attempt(groups[rank], [&] { run(rank); }); });
      }
      run(0);
    });
  }
  std::erase_if(faults, [](const Fault& fault) { return !fault.exception; });
  if (faults.empty()) return;
  std::rethrow_exception(std::ranges::min_element(faults, {}, &Fault::second_hand)->exception);
}

// Each rank that passes a failure on puts its own call and the teller's rank in front. Only the
// rank at which it began matters, and not even that if the cause names its ranks.
std::string_view FirstHand(std::string_view message) {
  constexpr std::string_view kGaveUp = " gave up: ";
  const size_t last = message.rfind(kGaveUp);
  const size_t teller = message.rfind("rank ", last);
  if (last == std::string_view::npos || teller == std::string_view::npos) return message;
  const std::string_view cause = message.substr(last + kGaveUp.size());
  return cause.starts_with("rank ") || cause.starts_with("ranks ") ? cause : message.substr(teller);
}

// Every cause reaches rank 0, which reports it. Another rank speaks only if it is still there after
// that should have happened, since rank 0 may be the one that died.
void OnLaunchedRank(const Group& group, const std::function<void()>& work) {
  const Fault fault = Attempt(group, work);
  if (!fault.exception) return;
  if (group.rank() > 0 && !Interrupted()) {
    std::this_thread::sleep_for(fault.from_rank_0 ? kPrintingTime : kHearingTime);
    if (fault.from_rank_0) throw QuietFailure();
  }
  try {
    std::rethrow_exception(fault.exception);
  } catch (const Error& error) {
    throw Failure(FirstHand(error.what()));
  }
}

// `prepare` runs first, once in each process.
void Spread(const RankedOptions& options, const std::function<void()>& prepare, const Body& body) {
  if (const std::optional<Group> group = launch::JoinLaunchedGroup(options.group).value()) {
    OnLaunchedRank(*group, [&] {
      if (options.ranks != 0 && options.ranks != group->size()) {
        throw Failure("--ranks is ", options.ranks, ", but the launcher started ", group->size(),
                      " processes; leave it out");
      }
      prepare();
      body(Rank(options, &*group));
    });
    return;
  }
  prepare();
  const int team = options.target.tensor_parallel;
  const int usual = team > 1 ? team : options.default_ranks;
  if (const int ranks = options.ranks > 0 ? options.ranks : usual; ranks > 1) {
    OnThreads(options, ranks, body);
  } else {
    body(Rank(options, nullptr));
  }
}

}  // namespace

Rank::Rank(const RankedOptions& options, const Group* group)
    : target_(options.target),
      heartbeat_seconds_(std::min(options.group.deadline_seconds / 4, 1.0)) {
  target_.group = group;
  if (size() % team_size() != 0) {
    throw Failure("--tensor-parallel is ", team_size(), ", which does not divide the ",
                  Count(size(), "rank"));
  }
}

std::string_view Rank::transport() const {
  return target_.group != nullptr ? target_.group->transport() : "none";
}

Model Rank::Load(const Checkpoint& checkpoint) const {
  ProgressBar bar("loading");
  return Model::Load(checkpoint, target_, leads() ? bar.AsCallback() : Progress()).value();
}

std::string Rank::Place(std::string_view device_name) const {
  return Cat(device_name, size() > 1 ? Cat(", ", size(), " ranks (", transport(), ")") : "",
             team_size() > 1 ? Cat(" in teams of ", team_size()) : "");
}

int64_t Rank::Decide(const std::function<int64_t()>& decide) const {
  return Await([&](const std::stop_token& /*failed*/) { return decide(); });
}

int64_t Rank::Await(const std::function<int64_t(const std::stop_token&)>& decide) const {
  if (size() == 1) return decide({});
  const Group& group = *target_.group;
  Decision decision;
  std::exception_ptr failure;
  if (leads()) {
    std::stop_source failed;
    const std::jthread heart([&](const std::stop_token& stop) {
      try {
        Beat(stop, group, heartbeat_seconds_);
      } catch (const std::exception&) {
        failure = std::current_exception();
        failed.request_stop();
      }
    });
    decision = {.made = 1, .value = decide(failed.get_token())};
  }
  if (failure) std::rethrow_exception(failure);
  do {
    decision = Share(group, decision).value();
  } while (decision.made == 0);
  return decision.value;
}

void Rank::RequireOnAllOrNone(std::string_view option, bool given) const {
  const std::vector<int64_t> mine = {given ? 1 : 0};
  const int64_t count = Sum("comparing the options", mine).front();
  if (count == 0 || count == size()) return;
  throw Failure("ranks disagree in ", option, ": ", count, " of ", size(),
                " got it; give it to all or to none");
}

std::vector<int64_t> Rank::Sum(const std::string& what, std::span<const int64_t> mine) const {
  if (size() == 1) return {mine.begin(), mine.end()};
  const std::vector<int64_t> all = target_.group->AllGather(what, mine).value();
  std::vector<int64_t> sums(mine.size());
  for (size_t i = 0; i < all.size(); ++i) sums[i % sums.size()] += all[i];
  return sums;
}

Tokens Rank::Broadcast(const std::function<Tokens()>& make) const {
  constexpr size_t kPiece = 1 << 14;  // A gather holds one of every rank.
  Tokens tokens;
  const int64_t count = Decide([&] { return std::ssize(tokens = make()); });
  tokens.resize(count);
  for (size_t first = 0; size() > 1 && first < tokens.size(); first += kPiece) {
    const auto piece = std::span(tokens).subspan(first, std::min(kPiece, tokens.size() - first));
    const Tokens all = target_.group->AllGather<int32_t>("sharing tokens", piece).value();
    std::copy_n(all.begin(), piece.size(), piece.begin());
  }
  return tokens;
}

void OnEachRank(const RankedOptions& options,
                const std::function<Checkpoint(const std::string&)>& open,
                const std::function<void(const Rank&, const Checkpoint&)>& body) {
  std::optional<Checkpoint> checkpoint;
  Spread(
      options, [&] { checkpoint = open(options.model); },
      [&](const Rank& rank) { body(rank, *checkpoint); });
}

void OnEachRank(const RankedOptions& options, const Body& body) {
  Spread(options, [] {}, body);
}

}  // namespace moe::cli
