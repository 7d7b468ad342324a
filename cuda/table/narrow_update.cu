// These kernels are those that TableRef::needs_general_write counts on.

#include "cuda/table/record_sink.cuh"

namespace hotrow::gpu {
namespace {

template <Precision Stored>
void update_stored_as(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                      float scale) {
  reduce_into_records<SgdRule, Stored>(batch, plan, tables, OptimizerKind::kSgd, scale);
  reduce_into_records<AdagradRule, Stored>(batch, plan, tables, OptimizerKind::kAdagrad, scale);
  reduce_into_records<RowwiseAdagradRule, Stored>(batch, plan, tables,
                                                  OptimizerKind::kRowwiseAdagrad, scale);
}

}  // namespace

void update_narrow_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                           float scale) {
  update_stored_as<Precision::kBFloat16>(batch, plan, tables, scale);
  update_stored_as<Precision::kFloat16>(batch, plan, tables, scale);
}

}  // namespace hotrow::gpu
