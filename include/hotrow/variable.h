#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "hotrow/array.h"
#include "hotrow/initializers.h"
#include "hotrow/optimizers.h"
#include "hotrow/partitioners.h"
#include "hotrow/types.h"

namespace hotrow {

class Session;
struct DeclaredVariable;

// Consecutive rows of a variable, on one shard.
struct VariablePart {
  // The variable's own, or "NAME/part_I" if it is split.
  std::string name;
  int shard = 0;
  std::int64_t first_row = 0;
  Shape shape;
};

// Makes the whole value, which is then cut into parts.
using WholeInitializer = std::function<Array()>;
// Makes one part, so that the whole never exists in one place.
using PartInitializer = std::function<Array(const Shape& shape, const Shape& offset)>;
// Once the shape and dtype are known, only parts that no worker has initialised are made.
using InitialValue = std::variant<Array, Initializer, WholeInitializer, PartInitializer>;

// How Variable::assign_replicas combines the values of one worker's replicas.
enum class Aggregation : std::uint8_t {
  kNone,  // more than one is an error
  kSum,
  kMean,  // only for floats
  kFirst,
};

struct VariableOptions {
  // An Initializer or PartInitializer needs the shape. Otherwise what is left open is taken from
  // the initial value; a PartInitializer is asked for one row to learn the dtype.
  std::optional<Shape> shape{};
  std::optional<DType> dtype{};
  // Without one, the variable takes no gradients.
  std::optional<Optimizer> optimizer{};
  Schedule schedule{};
  // For an Initializer.
  std::uint64_t seed = 0;
  Aggregation aggregation = Aggregation::kNone;

  Partitioner partitioner{};
  // Puts every part on that shard, instead of where the job's Placement would.
  std::optional<int> shard{};
  // Puts the variable whole beside that part, whatever the two options above say.
  std::optional<VariablePart> colocate_with{};
};

struct VariableStats {
  // Updates applied by its optimizer.
  std::uint64_t steps = 0;
  // Changes to a row that were left out because they would have stored NaN or Inf.
  std::uint64_t skipped_rows = 0;
  // Of its values and optimizer state, however it is split.
  std::uint64_t digest = 0;
};

// A cheap handle to a dense array on the shards, made by Client::variable. It behaves the same
// however it is split, and its calls return when the work is done. Values must have its dtype, and
// on a GPU client may be in host or device memory. Ids are row numbers, in host memory.
class Variable {
 public:
  using Ids = std::span<const std::int64_t>;

  const std::string& name() const;
  DType dtype() const;
  const Shape& shape() const;
  const std::vector<VariablePart>& parts() const;

  // For evaluation: it waits for no step. Training uses Client::pull_variables.
  Array read() const;
  void read(Values values, Stream stream = {}) const;

  // These are applied on arrival, and are not steps. Integers are exact, and wrap on overflow.
  void assign(ConstValues values, Stream stream = {}) const;
  void add(ConstValues values, Stream stream = {}) const;
  void subtract(ConstValues values, Stream stream = {}) const;
  // Assigns once what the variable's Aggregation makes of a value from each replica.
  void assign_replicas(std::span<const Array> replicas) const;

  // These move only the rows named. Like a pull, gather waits for this worker's last step.
  Array gather(Ids ids) const;
  void gather(Ids ids, Values rows, Stream stream = {}) const;
  // Of a repeated id, the last row counts.
  void scatter(Ids ids, ConstValues rows, Stream stream = {}) const;
  // The rows of a repeated id are summed.
  void scatter_add(Ids ids, ConstValues rows, Stream stream = {}) const;
  void scatter_subtract(Ids ids, ConstValues rows, Stream stream = {}) const;

  VariableStats stats() const;

 private:
  friend class Session;
  friend class Client;
  Variable(std::shared_ptr<Session> session, std::shared_ptr<const DeclaredVariable> declared);

  std::shared_ptr<Session> session_;
  std::shared_ptr<const DeclaredVariable> declared_;
};

// A worker's copy of a variable, for Client::pull_variables to keep fresh.
struct VariableCopy {
  Variable variable;
  Values values;
  // Which version of each part `values` has. Clear it after changing them yourself.
  std::vector<std::uint64_t> versions{};
};

struct VariableGradient {
  Variable variable;
  // For the whole variable, or for each of `ids`. Other rows then keep their values and state.
  std::span<const float> values;
  std::optional<Variable::Ids> ids{};
  // As Gradient::lr.
  std::optional<double> lr{};
};

}  // namespace hotrow
