// A StepDriver runs a workload's steps through a client, with all data in its device's memory.

#pragma once

#include <memory>
#include <vector>

#include "host/backend/device.h"
#include "host/bench/workload.h"
#include "hotrow/client.h"

namespace hotrow::bench {

class StepDriver {
 public:
  // Declares the tables, with names that start with "bench/". `client` must outlive this.
  StepDriver(const Workload& workload, Client& client, std::uint32_t worker);

  const std::vector<Table>& tables() const { return tables_; }
  double distinct_ids() const { return distinct_ids_; }

  // Creates every row, or this worker's share of them.
  void create_rows(std::uint32_t workers = 1);
  // Queues the next step. On a GPU it may still be running; Client::synchronize waits for it.
  void step();

 private:
  Workload workload_;
  Client& client_;
  std::uint32_t worker_;
  std::unique_ptr<Device> device_;
  double distinct_ids_ = 0;
  std::vector<Table> tables_;
  Buffer keys_, rows_, gradients_;
  // These have an entry for each batch.
  std::vector<std::vector<Lookup>> lookups_;
  std::vector<std::vector<Gradient>> pushes_;
  std::size_t steps_ = 0;
  Ticket next_rows_;
};

}  // namespace hotrow::bench
