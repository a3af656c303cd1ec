#include "serve/server.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "serve/dispatcher.h"
#include "serve/exchange.h"
#include "serve/rebalancer.h"
#include "serve/routes.h"

namespace moe::serve {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Reading the experts' load waits for the device, so a busy rank does it only so often.
constexpr std::chrono::seconds kLoadInterval{1};
// For clients to read that their answers have failed.
constexpr std::chrono::seconds kFarewellTime{1};
// Beyond those whose requests run or wait: for idle ones, probes and refusals.
constexpr int64_t kSpareConnections = 512;

Capacity WithDefaultSizes(Capacity sizes, bool cpu, int64_t context_length) {
  if (sizes.batch == 0) sizes.batch = 64;
  if (sizes.chunk_tokens == 0) sizes.chunk_tokens = cpu ? 256 : 2048;
  if (sizes.context == 0) {
    const int64_t most = sizes.cache_tokens > 0 ? sizes.cache_tokens : cpu ? 8192 : 32768;
    sizes.context = std::min(context_length, most);
  }
  if (sizes.cache_tokens == 0) {
    const int64_t each = std::min<int64_t>(sizes.context, cpu ? 256 : 2048);
    sizes.cache_tokens = std::max(sizes.context, sizes.batch * each);
  }
  return sizes;
}

// The front takes a team for one rank: its first, which hears of a signal to any.
std::vector<Report> OneForEachTeam(std::vector<Report> reports, int team_size) {
  std::vector<Report> teams;
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    const bool signalled = reports[rank].signalled;
    if (rank % team_size == 0) teams.push_back(std::move(reports[rank]));
    teams.back().signalled |= signalled;
  }
  return teams;
}

}  // namespace

// What rank 0 has beside its scheduler. Its methods are for the stepping thread.
class Server::Front {
 public:
  Front(const ServerOptions& options, const Checkpoint& checkpoint)
      : options_(options),
        model_{options.name, options.alias, Tokenizer::Create(checkpoint).value(),
               checkpoint.info()},
        http_(options.http) {}
  ~Front() {
    if (dispatcher_) dispatcher_->Abandon();
    http_.Join(std::max(drain_deadline_.value_or(Clock::now()), Clock::now() + kFarewellTime));
  }

  std::string url() const { return http_.url(); }

  // `reports` are the ranks' first, which the metrics begin with.
  void Open(std::vector<Report> reports) {
    const int ranks = static_cast<int>(reports.size());
    const int64_t capacity = ranks * options_.capacity.batch + options_.queue;
    model_.context = options_.capacity.context;
    dispatcher_.emplace(ranks, capacity).Deliver(std::move(reports));
    routes_.emplace(model_, *dispatcher_, options_.api_key);
    http_.Start(capacity + kSpareConnections, [this](Call& call) { routes_->Handle(call); });
  }

  Turn Decide(Seconds heartbeat, Orders& orders) {
    orders = dispatcher_->TakeOrders(jobs_ > 0 || drain_deadline_ ? Seconds(0) : heartbeat);
    jobs_ += std::ssize(orders.jobs);
    if (drain_deadline_ && (jobs_ == 0 || Clock::now() > *drain_deadline_)) return Turn::kStop;
    return jobs_ > 0 ? Turn::kStep : Turn::kRest;
  }

  void Hear(std::vector<Report> reports, const Hooks& hooks) {
    for (const Report& report : reports) {
      jobs_ -=
          std::ssize(report.events) - std::ranges::count(report.events, End::kNone, &Event::end);
      if (!report.signalled || drain_deadline_) continue;
      drain_deadline_ =
          Clock::now() + std::chrono::ceil<Clock::duration>(Seconds(options_.drain_seconds));
      dispatcher_->Close();
      http_.Close();
      hooks.draining();
    }
    dispatcher_->Deliver(std::move(reports));
  }

 private:
  const ServerOptions& options_;
  ServedModel model_;
  std::optional<Dispatcher> dispatcher_;
  std::optional<Routes> routes_;
  HttpServer http_;
  int64_t jobs_ = 0;  // That the ranks have been given, and have not ended.
  std::optional<Clock::time_point> drain_deadline_;
};

Server::Server(ServerOptions options, const Checkpoint& checkpoint, const Group* group)
    : options_(std::move(options)), info_(checkpoint.info()), group_(group) {
  if (group == nullptr || group->rank() == 0)
    front_ = std::make_unique<Front>(options_, checkpoint);
}

Server::~Server() = default;

// A cache of the default size shrinks until the device has room for it.
Context Server::MakeContext(const Model& model) {
  Capacity& sizes = options_.capacity;
  const bool shrinks = sizes.cache_tokens == 0 && group_ == nullptr;
  sizes = WithDefaultSizes(sizes, model.device_kind() == "cpu", info_.context_length);
  while (true) {
    ContextOptions options = sizes.ForContext();
    options.count_load = info_.experts > 0;
    Result<Context> context = Context::Create(model, options);
    if (context || context.error().code() != MOE_OUT_OF_MEMORY || !shrinks ||
        sizes.cache_tokens == sizes.context) {
      return *std::move(context);
    }
    sizes.cache_tokens = std::max(sizes.cache_tokens / 2, sizes.context);
  }
}

void Server::Run(Model& model, double heartbeat_seconds, const Hooks& hooks) {
  Context context = MakeContext(model);
  Scheduler scheduler(context, options_.capacity, info_.vocabulary);
  const int team = group_ != nullptr ? group_->rank() / options_.team_size : 0;
  Rebalancer rebalancer(model, context, info_.moe_layers * info_.experts, options_.balance_steps);
  Clock::time_point load_due;
  int64_t load_steps = -1;  // That the last reading covers.
  const auto gather = [&](std::vector<Event> events) {
    Report report{std::move(events), scheduler.stats(), {}, hooks.signalled(), rebalancer.stats()};
    const bool went_idle = scheduler.idle() && !report.events.empty();
    if (info_.experts > 0 && report.stats.steps > load_steps &&
        (went_idle || Clock::now() >= load_due)) {
      report.expert_load.resize(info_.moe_layers * info_.experts);
      context.ReadLoad(report.expert_load).value();
      load_due = Clock::now() + kLoadInterval;
      load_steps = report.stats.steps;
    }
    return OneForEachTeam(GatherReports(group_, std::move(report)), options_.team_size);
  };

  if (std::vector<Report> first = gather({}); front_) {
    front_->Open(std::move(first));
    hooks.ready(front_->url(), options_.capacity);
  }
  while (true) {
    Orders orders;
    Turn turn = front_ ? front_->Decide(Seconds(heartbeat_seconds), orders) : Turn::kRest;
    ShareOrders(group_, turn, orders);
    if (turn == Turn::kStop) return;
    std::vector<Event> events;
    for (Job& job : orders.jobs) {
      if (job.rank == team) scheduler.Add(std::move(job));
    }
    for (const Cancellation& one : orders.cancellations) scheduler.Cancel(one, events);
    if (turn == Turn::kStep) {
      scheduler.Step(events);
      rebalancer.AfterStep();
    }
    if (std::vector<Report> reports = gather(std::move(events)); front_) {
      front_->Hear(std::move(reports), hooks);
    }
  }
}

}  // namespace moe::serve
