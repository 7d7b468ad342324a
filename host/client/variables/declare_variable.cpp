#include "host/client/variables/declare_variable.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "host/base/log.h"
#include "host/base/random.h"
#include "host/base/require.h"
#include "host/rows/initializer.h"

namespace hotrow {
namespace {

// Turns any InitialValue into the values of single parts, making no more of them than it must.
class PartMaker {
 public:
  PartMaker(const std::string& name, const InitialValue& initial, const VariableOptions& options)
      : initial_(initial),
        title_(variable_title(name)),
        seed_(XXH3_64bits_withSeed(name.data(), name.size(), options.seed)),
        whole_(std::get_if<Array>(&initial)) {
    const auto* const by_part = std::get_if<PartInitializer>(&initial);
    const auto* const at_once = std::get_if<WholeInitializer>(&initial);
    require((by_part == nullptr || *by_part) && (at_once == nullptr || *at_once),
            "{}: its initializer is empty", title_);
    if (whole_ != nullptr || at_once != nullptr) {
      shape_ = options.shape ? *options.shape : whole().shape();
      dtype_ = options.dtype ? *options.dtype : whole().dtype();
      if (whole_ != nullptr) check(*whole_, shape_);
      return;
    }
    if (!options.shape) throw InvalidArgument(title_ + ": its initializer needs a shape");
    shape_ = *options.shape;
    dtype_ = options.dtype.value_or(DType::kFloat32);
    if (by_part == nullptr) {
      choose_formula(std::get<Initializer>(initial));
    } else if (!options.dtype) {
      Shape row = shape_;
      if (!row.empty()) row.front() = 1;
      dtype_ = (*by_part)(row, Shape(row.size())).dtype();
    }
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  // Returns the part's initial values, in host memory.
  Buffer make(const VariableSpec& spec, const VariablePart& part) {
    const Buffer values = allocate_host(element_count(part.shape) * size_of(dtype_));
    if (const auto* const by_part = std::get_if<PartInitializer>(&initial_)) {
      Shape offset(shape_.size());
      if (!offset.empty()) offset.front() = part.first_row;
      const Array made = (*by_part)(part.shape, offset);
      check(made, part.shape);
      std::memcpy(values.data(), made.view().data, values.size());
    } else if (std::holds_alternative<Initializer>(initial_)) {
      draw(values, part.first_row, spec.width());
    } else {
      if (whole_ == nullptr) check(whole(), shape_);
      const auto* const all = static_cast<const std::byte*>(whole_->view().data);
      std::memcpy(values.data(), all + static_cast<std::size_t>(part.first_row) * spec.row_bytes(),
                  values.size());
    }
    return values;
  }

 private:
  const Array& whole() {
    if (whole_ == nullptr) whole_ = &evaluated_.emplace(std::get<WholeInitializer>(initial_)());
    return *whole_;
  }

  void check(const Array& made, const Shape& shape) const {
    require(made.dtype() == dtype_ && made.shape() == shape,
            "{}: its initial value is {}, but {} is needed", title_,
            describe(made.dtype(), made.shape()), describe(dtype_, shape));
    if (dtype_ != DType::kFloat32) return;
    const std::span floats(static_cast<const float*>(made.view().data), made.view().size);
    require(all_finite(floats), "{}: its initial value holds NaN or Inf", title_);
  }

  // Fan-in and fan-out are computed as Keras does.
  void choose_formula(const Initializer& initializer) {
    const auto count = static_cast<double>(std::max<std::size_t>(1, element_count(shape_)));
    const auto without = [&](std::size_t from_end) {
      return shape_.size() < 2 ? count
                               : count / static_cast<double>(std::max<std::int64_t>(
                                             1, shape_[shape_.size() - from_end]));
    };
    formula_ = make_initializer_spec(initializer, without(1), without(2));
    validate(formula_, title_);
    constexpr float kExactBelow = 1 << 24;
    const bool is_whole_number = formula_.kind == InitializerKind::kConstant &&
                                 formula_.shift == std::trunc(formula_.shift) &&
                                 std::abs(formula_.shift) < kExactBelow;
    require(dtype_ == DType::kFloat32 || is_whole_number, "{}: {} does not give exact integers",
            title_, describe(formula_));
  }

  void draw(const Buffer& values, std::int64_t first_row, std::size_t width) const {
    const std::size_t count = values.size() / size_of(dtype_);
    if (dtype_ == DType::kInt32) {
      std::fill_n(values.as<std::int32_t>(), count, static_cast<std::int32_t>(formula_.shift));
    } else if (dtype_ == DType::kInt64) {
      std::fill_n(values.as<std::int64_t>(), count, static_cast<std::int64_t>(formula_.shift));
    } else {
      for (std::size_t i = 0; i < count; ++i) {
        values.as<float>()[i] =
            formula_.value(hash_key(first_row + static_cast<Key>(i / width), seed_),
                           static_cast<std::uint32_t>(i % width));
      }
    }
  }

  const InitialValue& initial_;
  std::string title_;
  std::uint64_t seed_;
  const Array* whole_;
  std::optional<Array> evaluated_;
  InitializerSpec formula_;
  DType dtype_ = DType::kFloat32;
  Shape shape_;
};

// `shards` is as a reply has it.
std::vector<VariablePart> parts_of(const VariableSpec& spec,
                                   const std::vector<std::uint32_t>& shards,
                                   std::uint32_t shard_count) {
  require(shards.size() == spec.parts && std::ranges::max(shards) < shard_count,
          "a reply is malformed: it misplaces {}", spec.title());
  std::vector<VariablePart> parts;
  for (std::uint32_t index = 0; index < spec.parts; ++index) {
    VariablePart part{spec.part_name(index), static_cast<int>(shards[index]),
                      static_cast<std::int64_t>(spec.first_row(index)), spec.shape};
    if (!part.shape.empty()) part.shape.front() = spec.rows_of(index);
    parts.push_back(std::move(part));
  }
  return parts;
}

std::vector<VariablePart> create_parts(Session& session, const VariableSpec& spec,
                                       const protocol::VariablePlace& place, PartMaker& maker) {
  std::vector<VariablePart> parts = parts_of(spec, place.shards, session.shard_count());
  for (std::uint32_t index = 0; index < spec.parts; ++index) {
    const protocol::CreatePart create{spec, index, place.source, place.serial};
    if (!protocol::decode<bool>(session.ask(place.shards[index], {create}).head))
      session.ask(place.shards[index], {create, maker.make(spec, parts[index])});
  }
  return parts;
}

protocol::VariablePlace place_variable(Session& session, const protocol::PlaceVariable& request) {
  const auto ask = [&] {
    return protocol::decode<protocol::VariablePlace>(session.ask(0, {request}).head);
  };
  protocol::VariablePlace place = ask();
  if (place.shards.empty()) {
    drop_abandoned_variables(session);
    place = ask();
  }
  if (place.shards.empty())
    throw Unavailable(request.spec.title() + " is being declared and withdrawn by another client");
  return place;
}

// Frees the name and the memory, so that the caller can try another declaration. If this is cut
// short too, the next declaration of that name does the rest.
void withdraw(Session& session, const protocol::WithdrawVariable& request) {
  try {
    session.ask(0, {request});
    drop_abandoned_variables(session);
  } catch (const Error& error) {
    log_debug(fmt::format("{} was not withdrawn: {}", variable_title(request.name), error.what()));
  }
}

}  // namespace

void drop_abandoned_variables(Session& session) {
  const protocol::DropVariables request{protocol::decode<std::vector<std::uint64_t>>(
      session.ask(0, {protocol::ListAbandoned{}}).head)};
  if (request.serials.empty()) return;
  for (std::uint32_t shard = session.shard_count(); shard-- != 0;) session.ask(shard, {request});
}

std::shared_ptr<const DeclaredVariable> open_variable(Session& session, const std::string& name) {
  const auto [spec, shards] = protocol::decode<protocol::OpenedVariable>(
      session.ask(0, {protocol::OpenVariable{name}}).head);
  validate(spec);
  return std::make_shared<const DeclaredVariable>(DeclaredVariable{
      spec, parts_of(spec, shards, session.shard_count()), Aggregation::kNone, {}});
}

std::shared_ptr<const DeclaredVariable> declare_variable(Session& session, const std::string& name,
                                                         const InitialValue& initial,
                                                         const VariableOptions& options) {
  PartMaker maker(name, initial, options);
  if (session.is_read_only()) {
    std::shared_ptr<const DeclaredVariable> opened = open_variable(session, name);
    const VariableSpec& held = opened->spec;
    require(held.dtype == maker.dtype() && held.shape == maker.shape(), "{} is {}, not {}",
            held.title(), describe(held.dtype, held.shape), describe(maker.dtype(), maker.shape()));
    return opened;
  }
  DeclaredVariable variable{make_variable_spec(name, maker.dtype(), maker.shape(), options),
                            {},
                            options.aggregation,
                            options.schedule};
  const VariableSpec& spec = variable.spec;
  require(options.aggregation != Aggregation::kMean || spec.dtype == DType::kFloat32,
          "{}: only floats have a mean", spec.title());

  const std::uint32_t shard_count = session.shard_count();
  const std::uint64_t declaration = unpredictable_bits();
  // A save that is ending may remove the checkpoint that this variable was restored from.
  session.checkpointer().wait_until_idle();
  try {
    const protocol::VariablePlace place =
        place_variable(session, {spec, shard_count, session.placement(), declaration});
    variable.parts = create_parts(session, spec, place, maker);
    if (!place.is_whole) session.ask(0, {protocol::ConfirmVariable{name, place.serial}});
  } catch (...) {
    withdraw(session, {name, declaration});
    throw;
  }
  return std::make_shared<const DeclaredVariable>(std::move(variable));
}

}  // namespace hotrow
