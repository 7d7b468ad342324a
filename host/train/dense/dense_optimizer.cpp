#include "host/train/dense/dense_optimizer.h"

#include <xxhash.h>

#include "host/checkpoint/manifest.h"
#include "host/train/dense/dense_group.h"
#include "transport/handshake.h"

namespace hotrow::train {
namespace {

// Applies the optimizer to the network's own copy of the weights.
class LocalOptimizer {
 public:
  LocalOptimizer(const Settings& settings, DenseOps& ops, const nn::Network& network)
      : ops_(ops),
        network_(network),
        spec_(make_optimizer_spec(settings.dense_optimizer())),
        schedule_(settings.schedule(spec_.lr)) {}

  std::uint64_t steps() const { return steps_; }
  void set_steps(std::uint64_t steps) { steps_ = steps; }

  void apply(Matrix gradient, std::uint64_t version) {
    const StepConstants step = step_constants(spec_, ++steps_, schedule_(version));
    with_rule(spec_.kind, [&]<class Rule>(Rule) {
      using Step = elementwise::OptimizerStep<Rule>;
      if constexpr (std::is_constructible_v<Elementwise, Step>) {
        ops_.apply(Step{gradient, network_.state(), step});
      } else {
        throw InvalidArgument("dense weights cannot have that optimizer");
      }
    });
  }

 private:
  DenseOps& ops_;
  const nn::Network& network_;
  OptimizerSpec spec_;
  Schedule schedule_;
  std::uint64_t steps_ = 0;
};

// Every worker applies the sum of all gradients, so their weights stay equal.
class AllreduceOptimizer final : public DenseOptimizer {
 public:
  AllreduceOptimizer(const Settings& settings, Device& device, DenseOps& ops,
                     const nn::Network& network, Client& client, const ClientOptions& options)
      : device_(device),
        network_(network),
        client_(client),
        local_(settings, ops, network),
        group_(device,
               {.rank = options.rank,
                .world_size = options.world_size,
                .listen = settings.own_host + ":0",
                .token = transport::token_or_default(options.token),
                .timeout = options.timeout,
                .all_gather = [&](const std::string& own) { return client.all_gather(own); },
                .cancel = options.cancel}) {}

  std::string collective() const override { return group_.name(); }

  void step() override {
    const std::optional<Matrix> sum = group_.sum(network_.gradients());
    if (sum && next_step_++ == job_steps_) local_.apply(*sum, job_steps_++);
  }

  DenseProgress progress() const override { return {job_steps_, local_.steps()}; }
  std::vector<float> copy_state() const override {
    return download(device_, network_.state().data, network_.state().extent());
  }

  void take_over(const std::vector<float>& state, DenseProgress progress,
                 std::uint64_t next_step) override {
    const std::span own(network_.state().data, network_.state().extent());
    if (client_.rank() == 0) device_.copy(own.data(), state.data(), own.size_bytes());
    device_.synchronize();
    group_.broadcast(own);
    local_.set_steps(progress.optimizer_steps);
    job_steps_ = progress.steps;
    next_step_ = next_step;
  }

  // A variable that was not restored starts with what the network has.
  void load_state(std::uint64_t first_step) override {
    const std::string prefix(checkpoint::kTrainingPrefix);
    const Array initial(download(device_, weights().data(), weights().size()));
    variables_ = {client_.variable(kDenseVariable, initial),
                  client_.variable(prefix + "dense_moments", Zeros{},
                                   {.shape = Shape{2, std::ssize(weights())}}),
                  client_.variable(prefix + "dense_steps", Array::scalar<std::int64_t>(0))};
    variables_[0].read(weights(), device_.stream());
    variables_[1].read(moments(), device_.stream());
    local_.set_steps(
        static_cast<std::uint64_t>(variables_[2].read().to_vector<std::int64_t>().front()));
    next_step_ = job_steps_ = first_step;
  }

  void store_state() override {
    // A variable would keep its older values in place of these.
    if (!all_finite(copy_state())) {
      throw InternalError("training diverged: the dense weights hold NaN or Inf; lower --dense-lr");
    }
    variables_[0].assign(weights(), device_.stream());
    variables_[1].assign(moments(), device_.stream());
    variables_[2].assign(Array::scalar(static_cast<std::int64_t>(local_.steps())).view());
  }

  std::uint64_t digest() const override {
    const std::vector<float> state = copy_state();
    return XXH3_64bits(state.data(), state.size() * sizeof(float));
  }

 private:
  std::span<float> weights() const { return {network_.state().data, network_.weight_count()}; }
  std::span<float> moments() const {
    return {weights().data() + weights().size(), 2 * weights().size()};
  }

  Device& device_;
  const nn::Network& network_;
  Client& client_;
  LocalOptimizer local_;
  std::uint64_t job_steps_ = 0;  // as DenseProgress::steps
  std::uint64_t next_step_ = 0;
  std::vector<Variable> variables_;  // the weights, the moments and the optimizer's steps
  DenseGroup group_;
};

// The weights are one variable, split over the shards. Between pulls a worker follows its own
// gradients.
class ServerOptimizer final : public DenseOptimizer {
 public:
  ServerOptimizer(const Settings& settings, Device& device, DenseOps& ops,
                  const nn::Network& network, Client& client, const ClientOptions& options)
      : stream_(device.stream()),
        network_(network),
        client_(client),
        pull_steps_(settings.dense_pull_steps),
        between_pulls_(settings, ops, network),
        copy_{declare_dense(settings, client, options,
                            Array(download(device, network.state().data, network.weight_count()))),
              std::span(network.state().data, network.weight_count())} {}

  std::string collective() const override { return "server"; }

  void before_forward(bool is_repeat) override {
    if (is_repeat || steps_ % pull_steps_ == 0) pull();
  }

  std::vector<VariableGradient> gradients_to_push() const override {
    return {{copy_.variable, {network_.gradients().data, network_.weight_count()}}};
  }

  void step() override {
    if (++steps_ % pull_steps_ == 0) return;
    between_pulls_.apply(network_.gradients(), client_.version());
    copy_.versions.clear();
  }

  void before_evaluation() override { pull(); }
  std::uint64_t digest() const override { return copy_.variable.stats().digest; }

 private:
  void pull() { client_.pull_variables({&copy_, 1}, stream_); }

  Stream stream_;
  const nn::Network& network_;
  Client& client_;
  std::uint32_t pull_steps_;
  LocalOptimizer between_pulls_;
  VariableCopy copy_;
  std::uint64_t steps_ = 0;
};

}  // namespace

Variable declare_dense(const Settings& settings, Client& client, const ClientOptions& options,
                       const Array& initial) {
  if (settings.dense != DenseMode::kServer) return client.variable(kDenseVariable, initial);
  return client.variable(
      kDenseVariable, initial,
      {.optimizer = settings.dense_optimizer(),
       .schedule = settings.schedule(make_optimizer_spec(settings.dense_optimizer()).lr),
       .partitioner = FixedShards{std::max<std::int64_t>(1, std::ssize(options.servers))}});
}

std::unique_ptr<DenseOptimizer> make_dense_optimizer(const Settings& settings, Device& device,
                                                     DenseOps& ops, const nn::Network& network,
                                                     Client& client, const ClientOptions& options) {
  if (settings.dense == DenseMode::kServer) {
    return std::make_unique<ServerOptimizer>(settings, device, ops, network, client, options);
  }
  return std::make_unique<AllreduceOptimizer>(settings, device, ops, network, client, options);
}

}  // namespace hotrow::train
