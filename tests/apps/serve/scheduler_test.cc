#include "serve/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <optional>
#include <random>

#include "serve/placement.h"
#include "tests/support/files.h"

namespace moe::serve {
namespace {

Tokens Counting(int32_t first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

class Scheduling : public testing::Test {
 protected:
  struct Answer {
    Tokens tokens;
    End end = End::kNone;
    int32_t cached_tokens = 0;
  };

  void Make(const Capacity& capacity) {
    context_ = Context::Create(model_, capacity.ForContext()).value();
    scheduler_.emplace(*context_, capacity, checkpoint_.info().vocabulary);
  }
  void Record(const std::vector<Event>& events) {
    for (const Event& event : events) {
      Answer& answer = answers_[event.id];
      ASSERT_EQ(answer.end, End::kNone) << "job " << event.id << " has ended already";
      if (event.token >= 0) answer.tokens.push_back(event.token);
      answer.end = event.end;
      answer.cached_tokens = event.cached_tokens;
    }
  }
  void Step() {
    std::vector<Event> events;
    scheduler_->Step(events);
    Record(events);
    ASSERT_EQ(scheduler_->stats().free_tokens, context_->Stats().value().free_tokens);
  }
  void Cancel(int64_t id, bool keep) {
    std::vector<Event> events;
    scheduler_->Cancel({id, keep}, events);
    Record(events);
  }
  void Drain() {
    for (int i = 0; i < 5000 && !scheduler_->idle(); ++i) Step();
    ASSERT_TRUE(scheduler_->idle());
  }
  int32_t CachedFor(const Tokens& prompt) {
    const int64_t id = std::ssize(answers_);
    scheduler_->Add({.id = id, .prompt = prompt});
    Drain();
    return answers_[id].cached_tokens;
  }
  // With no scheduler, batch or shared page.
  Tokens Alone(const Job& job) {
    alone_.Truncate(0, 0).value();
    Tokens tokens;
    while (std::ssize(tokens) < job.max_tokens) {
      const auto fresh = tokens.empty() ? std::span(job.prompt) : std::span(tokens).last(1);
      tokens.push_back(alone_.Next({.tokens = fresh, .sampling = job.sampling}).value());
    }
    return tokens;
  }

  Checkpoint checkpoint_ = Checkpoint::Open(test::Fixture("models/granitemoe")).value();
  Model model_ = Model::Load(checkpoint_, {"cpu", Precision::kF32, "auto", 1}).value();
  Context alone_ = Context::Create(model_).value();
  std::optional<Context> context_;
  std::optional<Scheduler> scheduler_;
  std::map<int64_t, Answer> answers_;
};

TEST_F(Scheduling, ACacheOfOneSequenceLosesAndChangesNothing) {
  Make({.batch = 6, .context = 128, .cache_tokens = 128, .chunk_tokens = 24});
  std::mt19937 random;
  std::vector<Job> jobs;
  for (int64_t id = 0; id < 80; ++id) {
    Job job{.id = id, .prompt = Counting(3 + random() % 3, 1 + random() % 60)};
    job.max_tokens = id % 20 == 0 ? 128 - std::ssize(job.prompt) : 1 + random() % 50;
    job.sampling = {.temperature = id % 2 == 0 ? 0.F : 1.F, .seed = random()};
    scheduler_->Add(jobs.emplace_back(job));
    for (int steps = random() % 20; steps > 0; --steps) Step();
    if (id % 4 == 0) Cancel(random() % (id + 1), random() % 2 == 0);
  }
  Drain();
  for (const Job& job : jobs) {
    const Answer& answer = answers_[job.id];
    Tokens expected = Alone(job);
    if (answer.end == End::kCancelled) expected.resize(answer.tokens.size());
    EXPECT_NE(answer.end, End::kNone) << job.id;
    EXPECT_EQ(answer.tokens, expected) << job.id;
  }
  EXPECT_GT(scheduler_->stats().preemptions, 0);
  EXPECT_GT(scheduler_->stats().cached_tokens, 0);
}

TEST_F(Scheduling, ALongPromptDoesNotHoldUpDecoding) {
  Make({.batch = 2, .context = 256, .cache_tokens = 512, .chunk_tokens = 21});
  scheduler_->Add({.id = 0, .prompt = {5}, .max_tokens = 50});
  Step();
  scheduler_->Add({.id = 1, .prompt = Counting(9, 100)});
  for (int step = 1; step <= 5; ++step) {
    EXPECT_TRUE(answers_[1].tokens.empty());
    Step();
    EXPECT_EQ(answers_[0].tokens.size(), 1 + step);
  }
  EXPECT_EQ(answers_[1].end, End::kLength);
}

TEST_F(Scheduling, EqualPromptsThatComeTogetherAreReadOnce) {
  Make({.batch = 4, .context = 128, .cache_tokens = 512, .chunk_tokens = 256});
  for (int64_t id = 0; id < 4; ++id) scheduler_->Add({.id = id, .prompt = Counting(3, 70)});
  Drain();
  EXPECT_EQ(scheduler_->stats().cached_tokens, 3 * 64);
  EXPECT_EQ(scheduler_->stats().steps, 2);
}

TEST_F(Scheduling, PagesAreTakenFromTheEndOfTheLeastRecentlyUsed) {
  Make({.batch = 4, .context = 128, .cache_tokens = 128, .chunk_tokens = 128});
  EXPECT_EQ(CachedFor(Counting(3, 49)), 0);
  EXPECT_EQ(CachedFor(Counting(4, 49)), 0);
  EXPECT_EQ(CachedFor(Counting(3, 49)), 48);
  EXPECT_EQ(CachedFor(Counting(5, 33)), 0);  // Three pages, of which two are free.
  EXPECT_EQ(CachedFor(Counting(3, 49)), 48);
  EXPECT_EQ(CachedFor(Counting(4, 49)), 32);
}

TEST_F(Scheduling, SlotsAreTakenFromTheLeastRecentlyUsed) {
  Make({.batch = 1, .context = 128, .cache_tokens = 256, .chunk_tokens = 128});
  for (const int32_t first : {3, 4, 5}) EXPECT_EQ(CachedFor(Counting(first, 20)), 0);
  EXPECT_EQ(CachedFor(Counting(4, 20)), 16);
  EXPECT_EQ(CachedFor(Counting(3, 20)), 0);
}

TEST_F(Scheduling, CancellingFreesThePagesUnlessTheyAreKept) {
  Make({.batch = 2, .context = 128, .cache_tokens = 256, .chunk_tokens = 128});
  for (int32_t id = 0; id < 3; ++id) {
    scheduler_->Add({.id = id, .prompt = Counting(3 + id, 40), .max_tokens = 50});
  }
  Step();
  for (const int64_t id : {2, 1, 0, 0}) Cancel(id, /*keep=*/id == 1);
  EXPECT_TRUE(scheduler_->idle());
  EXPECT_EQ(answers_[2].end, End::kCancelled);
  EXPECT_EQ(context_->Stats().value().free_tokens, 256 - 32);
}

TEST_F(Scheduling, AStopTokenEndsAJob) {
  Make({.batch = 1, .context = 64, .cache_tokens = 64, .chunk_tokens = 64});
  Job job{.prompt = Counting(3, 5), .max_tokens = 9};
  const Tokens alone = Alone(job);
  job.stop_tokens = {alone[3]};
  scheduler_->Add(job);
  Drain();
  EXPECT_EQ(answers_[0].tokens, Tokens(alone.begin(), std::ranges::find(alone, alone[3]) + 1));
  EXPECT_EQ(answers_[0].end, End::kStop);
}

TEST(Placement, FollowsAPrefixUntilItsRankIsBusier) {
  Placement placement(2);
  EXPECT_EQ(placement.Place(Counting(0, 40)), 0);
  for (const int length : {40, 50, 90, 40}) EXPECT_EQ(placement.Place(Counting(7, length)), 1);
  EXPECT_EQ(placement.Place(Counting(7, 40)), 0);
  placement.End(1);
  EXPECT_EQ(placement.Place(Counting(7, 100)), 1);
}

}  // namespace
}  // namespace moe::serve
