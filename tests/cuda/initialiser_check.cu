// A program for scripts/check-oldest-cuda, which needs no GPU. In host code, nvcc 12.0 drops every
// designator that follows a skipped member. Each initialiser here has the shape of one in the
// store.

#include <cstdio>

#include "cuda/table/table_ref.h"
#include "host/backend/batch.h"

namespace hotrow::gpu {
namespace {

TableRef make_ref(std::uint32_t number, OptimizerKind optimizer, Precision precision) {
  return {.index = {},
          .arena = {},
          .state = nullptr,
          .number = number,
          .optimizer = optimizer,
          .precision = precision,
          .is_tracked = true};
}

TableState make_state(bool is_tiered) {
  return {.format = {}, .optimizer = {}, .is_tiered = is_tiered};
}

int count_lost_members() {
  int lost = 0;
  const auto expect = [&](bool is_kept, const char* member) {
    if (is_kept) return;
    std::fprintf(stderr, "%s has lost the value that its initialiser gave it\n", member);
    ++lost;
  };
  const Feature feature = packed_feature(nullptr, 7, nullptr, 16);
  expect(feature.key_count == 7, "Feature::key_count");
  expect(feature.row_count == 7, "Feature::row_count");
  expect(feature.stride == 16, "Feature::stride");
  const TableRef ref = make_ref(3, OptimizerKind::kAdam, Precision::kBFloat16);
  expect(ref.number == 3, "TableRef::number");
  expect(ref.optimizer == OptimizerKind::kAdam, "TableRef::optimizer");
  expect(ref.precision == Precision::kBFloat16, "TableRef::precision");
  expect(ref.is_tracked, "TableRef::is_tracked");
  expect(make_state(true).is_tiered, "TableState::is_tiered");
  expect(IndexRef{.salt = 99}.salt == 99, "IndexRef::salt");
  return lost;
}

}  // namespace
}  // namespace hotrow::gpu

int main() { return hotrow::gpu::count_lost_members() == 0 ? 0 : 1; }
