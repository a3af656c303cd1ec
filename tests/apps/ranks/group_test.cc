// The public interface of groups, over threads and over TCP links on the loopback address.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "engine/cpp/ranks.h"
#include "ranks/links.h"
#include "ranks/socket.h"
#include "tests/support/port.h"

namespace moe::launch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Duration kPatience{20};

Address Loopback(int port) { return Address::Resolve("127.0.0.1", port).front(); }

std::vector<int> Census(const Group& group, const std::string& what = "a census") {
  const int mine = 10 + group.rank();
  return group.AllGather(what, std::span(&mine, 1)).value();
}

class TcpGroup : public testing::Test {
 protected:
  std::future<Group> Join(int rank, int size, Duration deadline = kPatience,
                          const std::string& job = "ours") const {
    return std::async(std::launch::async, [=, port = port_] {
      const Place place = {.rank = rank, .size = size, .local_rank = rank, .local_size = size};
      return Group::Create(OpenTcpLink(place, {"127.0.0.1", port, job}, deadline)).value();
    });
  }

  Socket CallRankZero() const {
    const Clock::time_point end = After(kPatience);
    Socket socket;
    while (!socket.open() && Clock::now() < end) socket = Socket::Connect(Loopback(port_), end);
    return socket;
  }

  const test::ReservedPort reserved_;
  const int port_ = reserved_.number();
};

TEST_F(TcpGroup, StrangersNeitherJoinNorStallIt) {
  auto first = Join(0, 2);
  const Socket silent = CallRankZero();
  const Socket talkative = CallRankZero();
  const std::string_view request = "GET /health HTTP/1.1\r\n\r\n";
  ASSERT_TRUE(talkative.SendAll(std::as_bytes(std::span(request)), After(kPatience)));
  EXPECT_THAT([&] { Join(1, 2, Duration(0.2), "an earlier job").get(); },
              ThrowsMessage<Error>(HasSubstr("did not gather this job's ranks")));

  auto second = std::async(std::launch::async, [&] { return Census(Join(1, 2).get()); });
  const Group group = first.get();
  EXPECT_EQ(group.transport(), "tcp");
  EXPECT_THAT(Census(group), ElementsAre(10, 11));
  EXPECT_THAT(second.get(), ElementsAre(10, 11));
}

TEST_F(TcpGroup, NamesTheRankThatNeverCame) {
  auto second = Join(1, 3, Duration(1.5));
  EXPECT_THAT([&] { Join(0, 3, Duration(1)).get(); },
              ThrowsMessage<Error>(testing::StartsWith("rank 2 did not answer")));
  EXPECT_THROW(second.get(), Error);
}

TEST_F(TcpGroup, NamesAPortThatIsTaken) {
  const Socket holder = Socket::Listen(Loopback(port_));
  EXPECT_THAT([&] { Join(0, 2).get(); }, ThrowsMessage<Error>(HasSubstr("ENGINE_PORT")));
}

TEST_F(TcpGroup, AnAbortFromAnotherThreadEndsAWait) {
  auto joining = Join(1, 2);
  const Group first = Join(0, 2).get();
  const Group second = joining.get();
  auto waiting = std::async(std::launch::async, [&] { return Census(first); });
  EXPECT_EQ(waiting.wait_for(Duration(0.1)), std::future_status::timeout);
  first.Abort("enough");
  ASSERT_EQ(waiting.wait_for(kPatience), std::future_status::ready);
  EXPECT_THROW(waiting.get(), Error);
  EXPECT_THAT([&] { Census(second); }, ThrowsMessage<Error>(HasSubstr("rank 0 gave up: enough")));
}

// Otherwise a mistake that all ranks go on to find would be blamed on the quickest.
TEST_F(TcpGroup, AnAbortDoesNotFailAnExchangeThatItsRankHadFinished) {
  const auto open = [&](int rank) {
    const Place place = {.rank = rank, .size = 2, .local_rank = rank, .local_size = 2};
    return OpenTcpLink(place, {"127.0.0.1", port_, "ours"}, kPatience);
  };
  std::array<char, 100> error = {};
  const auto exchange = [&](const moe_host_link& link, const moe_messages& with_peer) {
    std::array<moe_messages, 2> messages = {};
    messages[1 - link.rank] = with_peer;
    return link.exchange(link.user, messages.data(), kPatience.count(), error.data(), error.size());
  };
  for (const size_t next_bytes : {1, 0}) {
    auto joining = std::async(std::launch::async, open, 1);
    const moe_host_link slow = open(0);
    const moe_host_link quick = joining.get();
    char letter = 'a';
    EXPECT_EQ(exchange(quick, {.send = &letter, .send_bytes = 1}), 0);
    quick.abort(quick.user, "enough");

    letter = '?';
    EXPECT_EQ(exchange(slow, {.receive = &letter, .receive_bytes = 1}), 0) << error.data();
    EXPECT_EQ(letter, 'a');
    // An empty exchange waits for nothing, not even for a note that is on its way.
    const Clock::time_point end = After(kPatience);
    while (exchange(slow, {.receive = &letter, .receive_bytes = next_bytes}) == 0) {
      ASSERT_TRUE(next_bytes == 0 && Clock::now() < end);
    }
    EXPECT_STREQ(error.data(), "rank 1 gave up: enough");
    for (const moe_host_link& link : {slow, quick}) link.release(link.user);
  }
}

TEST(ThreadGroup, GathersAndComparesNames) {
  const std::vector<Group> groups = Group::CreateThreads(2).value();
  EXPECT_EQ(groups[1].transport(), "threads");
  auto second = std::async(std::launch::async, [&] {
    EXPECT_THAT(Census(groups[1]), ElementsAre(10, 11));
    return Census(groups[1], "a vote");
  });
  EXPECT_THAT(Census(groups[0]), ElementsAre(10, 11));
  EXPECT_THAT([&] { Census(groups[0]); }, ThrowsMessage<Error>(HasSubstr("rank 1 called a vote")));
  EXPECT_THROW(second.get(), Error);
}

TEST(ThreadGroup, RefusesBadOptions) {
  int stream = 0;
  EXPECT_THAT(Group::CreateThreads(0).error().what(), HasSubstr("ranks is 0"));
  EXPECT_THAT(Group::CreateThreads(2, {.deadline_seconds = -1}).error().what(),
              HasSubstr("deadline_seconds is -1"));
  EXPECT_THAT(Group::CreateThreads(2, {.collective_stream = &stream}).error().what(),
              HasSubstr("cannot be lent"));
  const moe_group_options unknown = {.struct_size = sizeof unknown, .peer_memory = 3};
  std::array<moe_group*, 2> groups = {};
  moe_error* error = moe_group_create_threads(2, &unknown, groups.data());
  EXPECT_THAT(moe_error_message(error), HasSubstr("peer_memory is 3"));
  moe_error_free(error);
}

TEST(HostLink, IsReleasedOnlyByTheGroupThatTookIt) {
  int releases = 0;
  moe_host_link link = {
      .struct_size = sizeof link,
      .rank = 2,
      .size = 2,
      .user = &releases,
      .exchange = [](void*, const moe_messages*, double, char* error,
                     size_t bytes) { return std::snprintf(error, bytes, "the cable is cut"); },
      .release = [](void* user) { ++*static_cast<int*>(user); }};
  EXPECT_THAT(Group::Create(link).error().what(), HasSubstr("the rank is 2"));
  EXPECT_EQ(releases, 0);

  link.rank = 1;
  EXPECT_THAT([&] { Census(Group::Create(link).value()); },
              ThrowsMessage<Error>(HasSubstr("a census: the cable is cut")));
  EXPECT_EQ(releases, 1);
}

}  // namespace
}  // namespace moe::launch
