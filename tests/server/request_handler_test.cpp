// Requests that hotrow's own client would not send, or not at that moment.

#include "host/server/request_handler.h"

#include <malloc.h>

#include <cstring>
#include <thread>

#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using protocol::WriteKind;
using testing::HasSubstr;
using transport::ConnectionId;
using transport::Reply;

class RequestHandlerTest : public testing::Test {
 protected:
  // The reply, if there is one at once.
  std::optional<Reply> send_bytes(ConnectionId from, std::string head, Buffer payload) {
    const auto reply = std::make_shared<std::optional<Reply>>();
    handler_.receive({from, {std::move(head), std::move(payload)}, {}, [reply](Reply given) {
                        *reply = std::move(given);
                      }});
    handler_.make_progress();
    return *reply;
  }

  Reply send(ConnectionId from, const protocol::Request& head, Buffer payload = {}) {
    return send_bytes(from, protocol::encode(head), std::move(payload))
        .value_or(Reply{{"held"}, ErrorCode::kTimeout});
  }

  // Returns the server's incarnation.
  std::uint64_t join(ConnectionId from, protocol::Join request) {
    request.timeout_ms = 60'000;
    const Reply joined = send(from, request);
    EXPECT_FALSE(send(from, protocol::Declare{spec_}).error);
    return protocol::decode<protocol::JoinReply>(joined.message.head).incarnation;
  }

  protocol::Write push(std::uint64_t sequence) const {
    return {WriteKind::kPush, sequence, {{spec_.id(), 1, 1}}};
  }

  // Key 0 with a gradient of 1.
  static Buffer one_gradient() {
    Buffer payload = allocate_host(32);
    std::memset(payload.data(), 0, payload.size());
    *payload.as<float>(16) = 1;
    return payload;
  }

  void disconnect(ConnectionId connection) { handler_.disconnect(connection); }

  TableStats stats(ConnectionId from) {
    return protocol::decode<TableStats>(send(from, protocol::Stats{spec_.id()}).message.head);
  }

 private:
  TableSpec spec_ = make_table_spec("t", {1});
  std::unique_ptr<Device> device_ = open_device("cpu");
  Stager stager_{*device_};
  Shard shard_{stager_, {64 << 20}};
  RequestHandler handler_{shard_};
};

TEST_F(RequestHandlerTest, ARetriedPushGetsItsFirstAnswerAndJoinsAQuorumOnce) {
  join(1, {.session = 1, .rules = {.updates = Updates::kQuorum, .grads_to_wait = 2}});
  const auto result = [&](std::uint64_t sequence) {
    return protocol::decode<PushResult>(send(1, push(sequence), one_gradient()).message.head);
  };
  for (const PushResult expected : {PushResult{true, 0}, {true, 1}, {false, 1, 1}}) {
    const std::uint64_t sequence = 1 + expected.version + (expected.accepted ? 0 : 1);
    EXPECT_EQ(result(sequence), expected);
    EXPECT_EQ(result(sequence), expected);
  }
}

TEST_F(RequestHandlerTest, RowsOutsideAPartAreRefused) {
  join(1, {.session = 1});
  const VariableSpec spec = make_variable_spec("v", DType::kInt64, {4}, {});
  ASSERT_FALSE(send(1, protocol::CreatePart{spec}, one_gradient()).error);
  const auto refuses = [&](const protocol::PartRows& rows) {
    return send(1, protocol::ReadParts{false, {rows}}).error == ErrorCode::kInvalidArgument;
  };
  EXPECT_FALSE(refuses({spec.part_id(0), false, {3}, 8}));
  EXPECT_TRUE(refuses({spec.part_id(0), false, {4}, 8}));
  EXPECT_TRUE(refuses({spec.part_id(0), false, {3}, 4}));
  EXPECT_TRUE(refuses({spec.part_id(0), true, {}, 8}));
  EXPECT_TRUE(refuses({spec.part_id(1), true, {}, 32}));
}

TEST_F(RequestHandlerTest, AConnectionMustJoinFirst) {
  EXPECT_THAT(send(1, push(1), one_gradient()).message.head, HasSubstr("not part of"));
}

TEST_F(RequestHandlerTest, AWriteWithOneBadPartChangesNothing) {
  join(1, {.session = 1});
  protocol::Write write = push(1);
  write.tables.push_back({99, 1, 0});
  EXPECT_THAT(send(1, write, one_gradient()).message.head, HasSubstr("no table has id"));
  write = push(2);
  write.tables[0].dim = 2;
  EXPECT_THAT(send(1, write, one_gradient()).message.head, HasSubstr("has dim 1, not 2"));
  EXPECT_THAT(send(1, push(3), allocate_host(19)).message.head, HasSubstr("carries 19"));
  EXPECT_EQ(stats(1), TableStats{});
  // A retry gets the answer that the first attempt got.
  EXPECT_THAT(send(1, push(3), one_gradient()).message.head, HasSubstr("carries 19"));
}

TEST_F(RequestHandlerTest, ARetryInAnOpenStepIsNotASecondPush) {
  const std::uint64_t incarnation = join(1, {.session = 1, .rank = 0, .world_size = 2});
  join(2, {.session = 2, .rank = 1, .world_size = 2});
  EXPECT_FALSE(send(1, push(1), one_gradient()).error);
  join(3, {.session = 1, .incarnation = incarnation, .rank = 0, .world_size = 2});
  EXPECT_FALSE(send(3, push(1), one_gradient()).error);
  EXPECT_FALSE(send(2, push(1), one_gradient()).error);
  EXPECT_FALSE(send(2, push(2), one_gradient()).error);
  EXPECT_EQ(stats(2).steps, 1U);
  EXPECT_EQ(send(2, push(3), one_gradient()).message.head, "held");
}

TEST_F(RequestHandlerTest, AClientThatDiesLeavesLittleBehindAndItsRetryIsStillKnown) {
  constexpr std::uint64_t kClients = 2000;
  std::uint64_t incarnation = 0;
  std::size_t before = 0;
  for (std::uint64_t session = 1; session <= 2 * kClients; ++session) {
    if (session == kClients) before = mallinfo2().uordblks;
    incarnation = join(session, {.session = session});
    send(session, push(1), one_gradient());
    disconnect(session);
  }
  EXPECT_LE(mallinfo2().uordblks, before + 50 * kClients);
  join(1, {.session = 1, .incarnation = incarnation});
  EXPECT_FALSE(send(1, push(1), one_gradient()).error);
  EXPECT_EQ(stats(1).steps, 2 * kClients);
}

TEST_F(RequestHandlerTest, ATrainerThatStaysSilentCountsAsDeadAndIsPutOut) {
  send(1, protocol::Join{.session = 1, .timeout_ms = 1});
  join(2, {.session = 2});
  send(1, protocol::BeginAttempt{"run", protocol::Start::kAsItIs});
  EXPECT_FALSE(send(1, push(1), one_gradient()).error);
  std::this_thread::sleep_for(Duration(3));
  const auto review = protocol::decode<protocol::AttemptReview>(
      send(2, protocol::ReviewAttempt{"run"}).message.head);
  EXPECT_TRUE(review.has_died && review.can_be_undone && !review.may_be_running);
  send(2, protocol::BeginAttempt{"run", protocol::Start::kUndoing});
  EXPECT_THAT(send(1, push(2), one_gradient()).message.head, HasSubstr("has gone on without"));
  EXPECT_EQ(stats(2), TableStats{});
}

TEST_F(RequestHandlerTest, ANewSessionsPushIsNotARetry) {
  for (const std::uint64_t session : {1U, 2U}) {
    join(session, {.session = session});
    EXPECT_FALSE(send(session, push(1), one_gradient()).error);
  }
  EXPECT_EQ(stats(1).steps, 2U);
}

TEST_F(RequestHandlerTest, ARestartedJobInheritsNoPushWhicheverRankComesFirst) {
  join(1, {.session = 1, .rank = 0, .world_size = 2});
  send(1, push(1), one_gradient());
  disconnect(1);
  join(2, {.session = 2, .rank = 1, .world_size = 2});
  send(2, push(1), one_gradient());
  EXPECT_EQ(stats(2).steps, 0U);
  join(3, {.session = 3, .rank = 0, .world_size = 2});
  send(3, push(1), one_gradient());
  EXPECT_EQ(stats(2).steps, 1U);
}

TEST_F(RequestHandlerTest, ARankCanJoinAgainOnlyIfItHadDoneNothing) {
  join(1, {.session = 1, .rank = 0, .world_size = 2});
  join(2, {.session = 2, .rank = 1, .world_size = 2});
  disconnect(2);
  join(3, {.session = 3, .rank = 1, .world_size = 2});
  send(3, push(1), one_gradient());
  disconnect(3);
  EXPECT_THAT(send(4, protocol::Join{.session = 4, .rank = 1, .world_size = 2}).message.head,
              HasSubstr("already has a worker of rank 1"));
}

TEST_F(RequestHandlerTest, AnswersEveryCorruptedRequest) {
  Random random(1);
  const TableSpec other = make_table_spec("other", {3, Adam{}});
  for (std::uint64_t round = 1; round <= 3000; ++round) {
    join(round, {.session = round});
    const std::vector<protocol::Request> valid = {
        push(1), protocol::Pull{true, push(1).tables}, protocol::Declare{other},
        protocol::Scan{push(1).tables[0].table}, protocol::Gather{1, "value"}};
    std::string head = protocol::encode(valid[round % valid.size()]);
    head[random.below(static_cast<std::uint32_t>(head.size()))] = static_cast<char>(random.bits());
    ASSERT_TRUE(send_bytes(round, head, one_gradient())) << round;
    send(round, protocol::Leave{});
  }
}

TEST_F(RequestHandlerTest, AWithdrawalThatIsSentAgainLeavesAnotherWorkersVariable) {
  join(1, {.session = 1});
  const VariableSpec spec = make_variable_spec("v", DType::kFloat32, {1}, {});
  for (const std::uint64_t declaration : {7, 7, 8}) {
    ASSERT_FALSE(send(1, protocol::PlaceVariable{.spec = spec, .declaration = declaration}).error);
  }
  const auto frees = [&](std::uint64_t declaration) {
    send(1, protocol::WithdrawVariable{spec.name, declaration});
    return !protocol::decode<std::vector<std::uint64_t>>(
                send(1, protocol::ListAbandoned{}).message.head)
                .empty();
  };
  EXPECT_FALSE(frees(7));
  EXPECT_FALSE(frees(7));
  EXPECT_TRUE(frees(8));
}

}  // namespace
}  // namespace hotrow::test
