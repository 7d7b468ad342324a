// Workers that need not keep step with each other get their batches as a coordinator's tasks.

#pragma once

#include "host/protocol/codec.h"
#include "host/train/data_messages.h"
#include "host/train/steps/steps.h"
#include "hotrow/coordinator.h"

namespace hotrow::train {

inline constexpr const char* kBatchesFunction = "batches";

// A task is up to `count` consecutive batches. It ends early with the data, or with a lane's
// window.
struct BatchTask {
  // The worker's client joins this generation, on these servers.
  std::uint64_t generation = 0;
  std::vector<std::string> servers;
  // The epoch to train on. Without one, they are test batches.
  std::optional<std::uint64_t> epoch;
  // In a pass by split the place has one lane, and otherwise `first` is the number of the batch.
  data::Place place{};
  std::uint64_t first = 0;
  std::uint32_t count = 0;
};

struct FinishedBatch {
  std::uint32_t samples = 0;
  // In training, this is the sum over the samples.
  double loss = 0;
  // For a lane, its bad lines are only those that this task has added.
  data::Place after{};
};

struct BatchResults {
  std::vector<FinishedBatch> batches{};
  std::vector<Prediction> predictions{};
  bool reached_end = false;
  std::uint64_t refusals = 0;
  std::string device{};
  std::string transport{};
  StepTimes times{};
};

// Change the number in kCoordinatorService whenever these change.
using protocol::Is;
using protocol::Wire;

auto fields(Wire, Is<Prediction> auto& m) { return std::tie(m.value, m.label, m.weight); }
auto fields(Wire, Is<BatchTask> auto& m) {
  return std::tie(m.generation, m.servers, m.epoch, m.place, m.first, m.count);
}
auto fields(Wire, Is<FinishedBatch> auto& m) { return std::tie(m.samples, m.loss, m.after); }
auto fields(Wire, Is<BatchResults> auto& m) {
  return std::tie(m.batches, m.predictions, m.reached_end, m.refusals, m.device, m.transport,
                  m.times);
}

// Returns the coordinator's side. `options` are those of its own client.
std::unique_ptr<Steps> make_queued_steps(const Settings& settings, const ClientOptions& options,
                                         Coordinator& coordinator);

// Returns a worker's side. `watch` gives the token that cancels a generation's client.
Functions batch_functions(const Settings& settings, const ClientOptions& options,
                          const std::function<std::stop_token(std::uint64_t generation)>& watch);

}  // namespace hotrow::train
