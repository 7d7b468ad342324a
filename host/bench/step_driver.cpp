#include "host/bench/step_driver.h"

#include <fmt/format.h>

#include "host/device/open_device.h"
#include "host/rows/table_spec.h"

namespace hotrow::bench {
namespace {

template <class T>
Buffer upload(Device& device, const std::vector<T>& values) {
  Buffer buffer = device.allocate(values.size() * sizeof(T));
  device.copy(buffer.data(), values.data(), buffer.size());
  device.synchronize();
  return buffer;
}

}  // namespace

StepDriver::StepDriver(const Workload& workload, Client& client, std::uint32_t worker)
    : workload_(workload),
      client_(client),
      worker_(worker),
      device_(open_device(client.device())),
      lookups_(workload.batches),
      pushes_(workload.batches) {
  const Batches batches(workload, worker);
  distinct_ids_ = batches.distinct_ids();
  keys_ = upload(*device_, batches.keys());
  gradients_ = upload(*device_, fixed_gradients(workload));
  rows_ = device_->allocate(gradients_.size());
  const std::size_t floats = std::size_t{workload.batch} * workload.dim;
  for (std::size_t i = 0; i < workload.tables; ++i) {
    // The name includes the settings, so that drivers with other settings can share the shards.
    const Table& table = tables_.emplace_back(client.table(
        fmt::format("bench/{}/{}/{}{}", workload.dim, static_cast<int>(workload.optimizer), i,
                    describe_policy(workload.policy)),
        workload.table_options()));
    for (std::size_t batch = 0; batch < workload.batches; ++batch) {
      const std::span keys(keys_.as<Key>() + (batch * workload.tables + i) * workload.batch,
                           workload.batch);
      lookups_[batch].push_back({table, keys, {rows_.as<float>() + i * floats, floats}});
      pushes_[batch].push_back({table, keys, {gradients_.as<float>() + i * floats, floats}});
    }
  }
}

// No call is larger than a step, so that no scratch memory outgrows what steps need.
void StepDriver::create_rows(std::uint32_t workers) {
  if (!workload_.has_all_rows()) return;
  std::vector<Key> keys;
  for (std::uint32_t table = 0; table < workload_.tables; ++table) {
    for (std::size_t row = worker_; row < workload_.rows; row += workers) {
      keys.push_back(key_of(table, static_cast<std::uint32_t>(row)));
      if (keys.size() < workload_.batch && row + workers < workload_.rows) continue;
      tables_[table].pull(keys, {rows_.as<float>(), keys.size() * workload_.dim});
      keys.clear();
    }
  }
}

void StepDriver::step() {
  const std::size_t batch = steps_++ % workload_.batches;
  const auto pull = [&](std::size_t which) {
    return client_.pull_async(lookups_[which % workload_.batches], device_->stream());
  };
  if (workload_.prefetch) {
    if (steps_ == 1) next_rows_ = pull(batch);
    next_rows_.wait();
    next_rows_ = pull(batch + 1);
  } else {
    pull(batch).wait();
  }
  client_.push_async(pushes_[batch], device_->stream()).wait();
}

}  // namespace hotrow::bench
