// A Variable is a cheap handle to a dense array on the shards, made by Client::variable.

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
  // The variable's name, or "NAME/part_I" if it is split.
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
  // Without an optimizer, the variable takes no gradients.
  std::optional<Optimizer> optimizer{};
  Schedule schedule{};
  // Only an Initializer uses the seed.
  std::uint64_t seed = 0;
  Aggregation aggregation = Aggregation::kNone;

  Partitioner partitioner{};
  // If set, every part goes on this shard, instead of where the job's Placement would. Those parts
  // still take their turns in a round robin.
  std::optional<int> shard{};
  // If set, the whole variable goes on this part's shard, whatever the two options above say.
  std::optional<VariablePart> colocate_with{};
};

struct VariableStats {
  // Updates applied by its optimizer.
  std::uint64_t steps = 0;
  // Changes to a row that were left out because they would have stored NaN or Inf.
  std::uint64_t skipped_rows = 0;
  // A hash of the values and optimizer state, which is the same however the variable is split.
  std::uint64_t digest = 0;
};

// A variable acts the same however it is split, and calls return when the work is done. Values have
// its dtype, and on a GPU client may be in host or device memory. Ids are row numbers, on the host.
//
// Values travel exactly, whatever the client's payload. A call is atomic on each shard, so a read
// of a split variable may see half of another worker's write. A pull in a synchronous job never
// does. A repeated id travels each time and is summed serially, so heavily skewed ids belong in a
// Table.
class Variable {
 public:
  using Ids = std::span<const std::int64_t>;

  const std::string& name() const;
  DType dtype() const;
  const Shape& shape() const;
  const std::vector<VariablePart>& parts() const;

  // These are for evaluation, and wait for no step. Training uses Client::pull_variables.
  Array read() const;
  void read(Values values, Stream stream = {}) const;

  // These are applied on arrival, and are not steps. Integers are exact, and wrap on overflow.
  void assign(ConstValues values, Stream stream = {}) const;
  void add(ConstValues values, Stream stream = {}) const;
  void subtract(ConstValues values, Stream stream = {}) const;
  // Combines one value from each replica by the variable's Aggregation, and assigns the result.
  void assign_replicas(std::span<const Array> replicas) const;

  // These move only the rows named. Like a pull, gather waits for this worker's last step.
  Array gather(Ids ids) const;
  void gather(Ids ids, Values rows, Stream stream = {}) const;
  // If an id is repeated, its last row wins.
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
  // The gradient of the whole variable, or of the rows in `ids`. Other rows keep values and state.
  std::span<const float> values;
  std::optional<Variable::Ids> ids{};
  // This replaces the optimizer's rate for one step, as Gradient::lr does.
  std::optional<double> lr{};
};

}  // namespace hotrow
