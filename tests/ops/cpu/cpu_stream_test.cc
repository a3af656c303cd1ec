#include "ops/cpu/cpu_stream.h"

#include <gtest/gtest.h>

#include <future>
#include <list>
#include <numeric>
#include <thread>

#include "tests/support/status.h"

namespace moe::cpu {
namespace {

using test::Must;

class CpuStream : public testing::Test {
 protected:
  template <typename Work>
  void Queue(Stream& stream, const Work& work) {
    kernels_.push_back({[work](Stream&, const Call&) -> Status {
      if constexpr (std::is_void_v<decltype(work())>) {
        work();
        return OkStatus();
      } else {
        return work();
      }
    }});
    Must(stream.Launch(kernels_.back(), {}));
  }

  // Holds up a stream until the result is set.
  std::promise<void> Hold(Stream& stream) {
    std::promise<void> gate;
    Queue(stream, [opened = gate.get_future().share()] { opened.wait(); });
    return gate;
  }

  std::list<Kernel> kernels_;
  std::unique_ptr<Stream> a_ = Must(CreateQueuedStream());
  std::unique_ptr<Stream> b_ = Must(CreateQueuedStream());
  std::unique_ptr<Event> event_ = CreateEvent();
};

TEST_F(CpuStream, KeepsOrderAndCopiesEachCallBeyondTheSizeOfItsRing) {
  std::vector<int64_t> seen, expected(5000);
  std::iota(expected.begin(), expected.end(), 0);
  const Kernel note{[&](Stream&, const Call& call) {
    seen.push_back(call.inputs[0].rows_per_count);
    return OkStatus();
  }};
  Queue(*a_, [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  Call call;
  for (const int64_t i : expected) {
    call.inputs[0].rows_per_count = i;
    ASSERT_OK(a_->Launch(note, call));
  }
  ASSERT_OK(a_->Synchronize());
  EXPECT_EQ(seen, expected);
}

TEST_F(CpuStream, CopiesAndFillsInTurnWithoutHoldingUpTheHost) {
  std::string source = "abcd", target = "....";
  std::promise<void> gate = Hold(*a_);
  ASSERT_OK(a_->Fill(source.data(), 'x', 2));
  ASSERT_OK(a_->Copy(target.data(), source.data(), 3));
  ASSERT_OK(a_->Copy(nullptr, nullptr, 0));
  EXPECT_EQ(target, "....");
  gate.set_value();
  ASSERT_OK(a_->Synchronize());
  EXPECT_EQ(target, "xxc.");
}

TEST_F(CpuStream, WaitsForTheLatestRecordSoFarAndNoLaterOne) {
  int written = 0, read = 0;
  std::promise<void> first = Hold(*a_);
  Queue(*a_, [&] { written = 7; });
  ASSERT_OK(a_->Record(*event_));
  ASSERT_OK(b_->Wait(*event_));
  Queue(*b_, [&] { read = written; });

  std::promise<void> second = Hold(*a_);
  ASSERT_OK(a_->Record(*event_));
  event_.reset();
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  first.set_value();
  ASSERT_OK(b_->Synchronize());
  EXPECT_EQ(read, 7);
  second.set_value();
}

TEST_F(CpuStream, DoesNotWaitForAnEventThatWasNeverRecorded) {
  ASSERT_OK(a_->Wait(*event_));
  EXPECT_OK(a_->Synchronize());
}

TEST_F(CpuStream, PassesATurnBackAndForth) {
  int turns = 0;
  for (int turn = 0; turn < 2000; ++turn) {
    Stream& stream = turn % 2 == 0 ? *a_ : *b_;
    ASSERT_OK(stream.Wait(*event_));
    Queue(stream, [&, turn] { return turns++ == turn ? OkStatus() : Internal("out of turn"); });
    ASSERT_OK(stream.Record(*event_));
  }
  ASSERT_OK(b_->Synchronize());
  EXPECT_EQ(turns, 2000);
}

TEST_F(CpuStream, FirstErrorSticksAndReachesEveryWaiter) {
  int later_work = 0;
  const auto c = Must(CreateQueuedStream());
  Queue(*a_, [] { return Unavailable("first"); });
  Queue(*a_, [] { return Unavailable("second"); });
  ASSERT_OK(a_->Record(*event_));
  ASSERT_OK(b_->Wait(*event_));
  ASSERT_OK(b_->Record(*event_));
  ASSERT_OK(c->Wait(*event_));
  for (Stream* stream : {a_.get(), b_.get(), c.get()}) {
    Queue(*stream, [&] { ++later_work; });
    EXPECT_ERROR(stream->Synchronize(), "first");
    EXPECT_ERROR(stream->Synchronize(), "first");
  }
  EXPECT_EQ(later_work, 0);
}

TEST_F(CpuStream, ErrorAfterAnEventDoesNotReachItsWaiters) {
  ASSERT_OK(a_->Record(*event_));
  Queue(*a_, [] { return Unavailable("late"); });
  EXPECT_ERROR(a_->Synchronize(), "late");
  ASSERT_OK(b_->Wait(*event_));
  EXPECT_OK(b_->Synchronize());
}

TEST_F(CpuStream, TurnsExceptionsIntoErrors) {
  Queue(*a_, [] { throw std::runtime_error("thrown"); });
  Queue(*b_, [] { throw std::bad_alloc(); });
  EXPECT_ERROR(a_->Synchronize(), "thrown");
  EXPECT_TRUE(absl::IsResourceExhausted(b_->Synchronize()));
}

TEST_F(CpuStream, FinishesItsWorkWhenDestroyedAndItsEventsStayGood) {
  bool done = false;
  Queue(*a_, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    done = true;
  });
  ASSERT_OK(a_->Record(*event_));
  a_.reset();
  EXPECT_TRUE(done);
  ASSERT_OK(b_->Wait(*event_));
  EXPECT_OK(b_->Synchronize());
}

TEST_F(CpuStream, InlineStreamWorksOnTheCallersThreadAndJoinsOthers) {
  const std::unique_ptr<Stream> stream = CreateInlineStream();
  std::thread::id worker;
  Queue(*stream, [&] { worker = std::this_thread::get_id(); });
  EXPECT_EQ(worker, std::this_thread::get_id());

  ASSERT_OK(stream->Record(*event_));
  ASSERT_OK(a_->Wait(*event_));
  Queue(*a_, [] { return Unavailable("on the side"); });
  ASSERT_OK(a_->Record(*event_));
  ASSERT_OK(stream->Wait(*event_));
  EXPECT_ERROR(stream->Synchronize(), "on the side");
}

TEST_F(CpuStream, AnInlineStreamsFailureOutlivesIt) {
  const Status status = WithInlineStream([&](Stream& stream) {
    Queue(stream, [] { return Unavailable("in line"); });
    return stream.Record(*event_);
  });
  EXPECT_ERROR(status, "in line");
  ASSERT_OK(a_->Wait(*event_));
  EXPECT_ERROR(a_->Synchronize(), "in line");
}

TEST_F(CpuStream, RefusesAnotherDevicesEvent) {
  Event foreign;
  EXPECT_ERROR(a_->Record(foreign), "another device");
  EXPECT_ERROR(a_->Wait(foreign), "another device");
  EXPECT_OK(a_->Synchronize());
}

}  // namespace
}  // namespace moe::cpu
