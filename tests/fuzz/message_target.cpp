#include <algorithm>
#include <cstring>

#include "host/device/open_device.h"
#include "host/protocol/cluster_messages.h"
#include "host/server/request_handler.h"
#include "tests/fuzz/targets.h"
#include "transport/local/gpu_segments.h"
#include "transport/local/shared_memory.h"

namespace hotrow::fuzz {
namespace {

using protocol::encode;

// A head and a payload follow their connection, as the codec writes those.
std::string framed(std::uint8_t connection, const protocol::Request& head,
                   std::size_t payload = 0) {
  return encode(connection) + encode(encode(head)) + encode(std::string(payload, '\0'));
}

template <class... Kinds>
void decode_as_each(const std::string& head) {
  const auto attempt = [&]<class Kind>() {
    try {
      protocol::decode<Kind>(head);
    } catch (const InvalidArgument&) {
      return;  // It is seldom more than one of them.
    }
  };
  (attempt.template operator()<Kinds>(), ...);
}

void serve_messages(std::string_view input) {
  static const std::unique_ptr<Device> device = open_device("cpu", 1);
  Stager stager(*device);
  Shard shard(stager, {8 << 20});
  RequestHandler handler(shard);
  protocol::Reader reader(input);
  for (std::uint8_t connection = 0; reader(connection), connection != 0;) {
    Message message;
    std::string payload;
    reader(message.head);
    reader(payload);
    if (connection > 127) {
      decode_as_each<protocol::MemberBeat, protocol::ChiefReply, protocol::TaskBeat,
                     protocol::CoordinatorReply, protocol::ShardStatus>(message.head);
      handler.disconnect(connection - 128);
      continue;
    }
    message.payload = allocate_host(payload.size());
    std::ranges::copy(payload, message.payload.as<char>());
    handler.receive({connection, std::move(message), {}, [](const transport::Reply& reply) {
                       expect(reply.error != ErrorCode::kInternal, reply.message.head.c_str());
                     }});
  }
  handler.make_progress();
}

std::vector<std::string> conversations() {
  using namespace protocol;
  std::vector<std::string> all;
  for (const RowPolicy policy :
       {RowPolicy{}, {Precision::kBFloat16, Eviction::kLeastRecent, 2, 2, 2}}) {
    const TableSpec table = make_table_spec("t", {.dim = 4, .optimizer = Adam{}, .policy = policy});
    const std::vector<TableKeys> keys{{table.id(), 4, 2}};
    const std::string start =
        framed(1, Join{.session = 1, .timeout_ms = 1000}) + framed(1, Declare{table});
    all.push_back(start + framed(1, Pull{true, keys}, 16) +
                  framed(1, Write{WriteKind::kPush, 1, keys}, 48) + framed(1, Scan{table.id()}) +
                  framed(1, Write{WriteKind::kErase, 2, keys}, 16));
    all.push_back(start + framed(1, Reserve{table.id(), 9}) + framed(1, Occupancy{table.id()}) +
                  framed(2, Status{}) + framed(1, CheckpointRequest{1, ListCheckpoints{"run"}}));
  }
  const TableSpec whole = make_table_spec("t", {.dim = 4});
  const std::vector<TableKeys> at_home{{.table = whole.id(), .dim = 4, .is_whole = true}};
  const std::vector<PooledKeys> bags{{whole.id(), 4, 0, 1, true}, {whole.id(), 4, 2, 2}};
  all.push_back(framed(1, Join{.session = 1, .timeout_ms = 1000}) + framed(1, Declare{whole}) +
                framed(1, ChooseHomes{{{whole.id(), 1}}}) +
                framed(1, AskHome{whole.id(), AskHome::Purpose::kWrite}) +
                framed(1, Pull{.tables = at_home, .pooled = bags}, 32) +
                framed(1, Write{.sequence = 1, .tables = at_home, .pooled = bags}, 80) +
                framed(1, AskRoom{whole.id()}) + framed(1, MoveRows{whole.id()}) +
                framed(1, LoadRows{whole.id(), 1}, 24));
  const VariableSpec variable =
      make_variable_spec("v", DType::kFloat32, {4, 2}, {.optimizer = Adagrad{}});
  const PartRows rows{variable.part_id(0), false, {3, 3}, 16};
  Write update{WriteKind::kPush, 1, {}};
  update.parts = {rows};
  std::string shared;
  for (const std::uint8_t rank : {0, 1})
    shared += framed(rank + 1,
                     Join{.session = rank + 1U, .rank = rank, .world_size = 2, .timeout_ms = 1000});
  all.push_back(shared + framed(1, PlaceVariable{.spec = variable}) +
                framed(1, CreatePart{variable}, 32) + framed(1, update, 16) +
                framed(1, ReadParts{true, {rows}}) + framed(2, update, 16) +
                framed(1, Gather{1, "a"}) + framed(2, Pause{true}) + framed(2, Leave{}) +
                encode<std::uint8_t>(129) + encode(encode(MemberBeat{})) + encode(std::string()));
  for (std::string& conversation : all) conversation += '\0';
  return all;
}

// Host memory stands in for a GPU's, so that the sanitizers see a read beyond a segment.
class HostSegments final : public GpuSharing {
 public:
  static constexpr std::size_t kBytes = 64 << 10;

  Segment create(std::size_t bytes) const override {
    return {allocate_host(bytes), FileDescriptor(dup(0))};
  }
  Buffer open(const FileDescriptor& /*handle*/, std::size_t bytes) const override {
    if (bytes > kBytes) throw InvalidArgument("the driver would refuse to map more than there is");
    Buffer zeros = allocate_host(bytes);
    std::fill_n(zeros.data(), bytes, std::byte{0});
    return zeros;
  }
  Buffer pin(const Buffer& host_memory) const override { return host_memory; }
  void copy(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

void expect_peers_zeros(const Buffer& payload) {
  expect(payload.size() == 0 ||
             (payload.as<char>()[0] == 0 && payload.as<char>()[payload.size() - 1] == 0),
         "a peer's payload can be read, and lies in none of this end's memory");
}

// The input has a range in host memory, and two in a GPU's. Only the first of those has a handle.
void map_shared_range(std::string_view input) {
  std::array<transport::SharedRange, 3> ranges;
  input.copy(reinterpret_cast<char*>(ranges.data()), sizeof ranges);
  const auto ours = transport::SharedMemory::make();
  const Buffer own = ours->allocate(1);
  *own.as<char>() = 1;
  expect_peers_zeros(ours->map(ranges[0]));
  transport::GpuSegments on_gpu(std::make_shared<HostSegments>());
  expect_peers_zeros(on_gpu.map(ranges[1], FileDescriptor(dup(ours->descriptor()))));
  expect_peers_zeros(on_gpu.map(ranges[2], {}));
}

std::vector<std::string> shared_ranges() {
  const std::array<transport::SharedRange, 3> ranges{{{std::uint64_t{1} << 60, 64 << 10, 16, 100},
                                                      {1, HostSegments::kBytes, 16, 100},
                                                      {1, HostSegments::kBytes, 32, 100}}};
  return {{reinterpret_cast<const char*>(ranges.data()), sizeof ranges}};
}

}  // namespace

const Target kMessages{"messages", serve_messages, conversations};
const Target kSharedRange{"shared-range", map_shared_range, shared_ranges};

}  // namespace hotrow::fuzz
