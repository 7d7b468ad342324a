// Admitter counts sightings and admits keys on the device, as TableStore::try_admit describes.

#pragma once

#include "cuda/table/index.cuh"
#include "host/backend/table_store.h"

namespace hotrow::gpu {

// These are in device memory, by segment. All of the tables are gated, and have room for every key.
struct AdmittingTables {
  const TableRef* tables;
  const TableRef* sightings;
  const AdmissionRule* rules;
};

class Admitter {
 public:
  // `ids` and `claims` are scratch with one element per position.
  void admit_keys(const DeviceBatch& batch, AdmittingTables tables, std::uint32_t* ids,
                  Claim* claims, RemovalLogRef log);

 private:
  Scratch chosen_space_, set_space_;
};

}  // namespace hotrow::gpu
