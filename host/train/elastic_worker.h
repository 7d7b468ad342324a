#pragma once

#include "host/job/membership.h"
#include "host/train/trainer.h"

// A worker of a job that has a chief. Both return once the job has ended.
namespace hotrow::train {

struct ElasticOptions {
  // Without its place in the job.
  ClientOptions client;
  // Generations in a row that may fail without getting further or losing a worker.
  int attempts = 0;
  // Whether this process has been told to end.
  StopRequested is_terminated;
  // Makes the job's outcome.
  std::function<std::string(const Report&)> describe;
  // As in Generation.
  Coordinator* coordinator = nullptr;
};

// Takes a rank in each generation of the group.
void train_in_group(const Settings& settings, job::Membership& membership,
                    const ElasticOptions& options);

// Trains on what the job's coordinator hands out, or until `stop`. It fills in that one's address.
void train_on_tasks(const Settings& settings, job::Membership& membership,
                    const ClientOptions& client, CoordinatorOptions coordinator,
                    const std::stop_token& stop);

}  // namespace hotrow::train
