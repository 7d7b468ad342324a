#include "host/train/trainer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "host/core/deadline.h"
#include "host/core/log.h"
#include "host/core/require.h"
#include "host/data/criteo.h"
#include "host/data/planted_clicks.h"
#include "host/data/shuffle.h"
#include "host/train/curve_log.h"
#include "host/train/job_checkpoints.h"
#include "host/train/replica.h"
#include "host/train/together.h"
#include "hotrow/error.h"

namespace hotrow::train {
namespace {

constexpr Duration kProgressInterval{500};
// Workers exchange predictions this often, which also keeps them within a deadline of each other.
constexpr std::uint32_t kTestBatchesPerGather = 32;
// The same for the samples that a resumed job passes over.
constexpr std::uint64_t kSkippedPerBarrier = 1 << 20;
constexpr std::uint64_t kMaxGeneratedTestSamples = 100'000;

std::unique_ptr<data::SampleSource> training_samples(const Settings& settings) {
  if (settings.generated == 0) return data::read_criteo(settings.train_files);
  return std::make_unique<data::PlantedClicks>(settings.generated, 2 * settings.seed);
}

std::unique_ptr<data::SampleSource> test_samples(const Settings& settings) {
  if (settings.generated == 0) return data::read_criteo(settings.test_files);
  return std::make_unique<data::PlantedClicks>(
      std::min(ceil_div<std::uint64_t>(settings.generated, 4), kMaxGeneratedTestSamples),
      2 * settings.seed + 1);
}

std::optional<double> best_auc(const Settings& settings) {
  if (settings.generated == 0) return std::nullopt;
  std::vector<Prediction> ideal;
  const auto source = test_samples(settings);
  for (data::Sample sample; source->next(sample);) {
    ideal.push_back({data::PlantedClicks::true_logit(sample), sample.label});
  }
  return auc(std::move(ideal));
}

[[noreturn]] void throw_diverged(std::uint64_t step) {
  throw InternalError(fmt::format(
      "training diverged: the loss is NaN or infinite by step {}; lower --lr or --dense-lr", step));
}

class Trainer {
 public:
  Trainer(const Settings& settings, const ClientOptions& options, StopRequested stop_requested)
      : settings_(settings),
        share_{settings.batch_size, static_cast<std::uint32_t>(options.rank),
               static_cast<std::uint32_t>(options.world_size)},
        curves_(is_chief() ? settings.curves_file : ""),
        client_(options),
        checkpoints_(settings, client_, options, std::move(stop_requested)),
        position_(checkpoints_.start()),
        replica_(settings, client_, options, share_.largest_part()) {
    if (settings.checkpoints.are_used()) replica_.load_dense_state(position_.steps);
    if (!settings.checkpoints.warm_start.empty() && position_.steps == 0 && is_chief())
      check_warm_tables();
    report_.resumed_samples = position_.samples;
    report_.resumed_steps = position_.steps;
    report_.device = client_.device();
    report_.transport = client_.transport();
    report_.collective = replica_.collective();
  }

  Report run() {
    if (is_chief()) {
      log_info(fmt::format("training on {}; transport: {}; dense gradients: {}", report_.device,
                           report_.transport, report_.collective));
    }
    start_ = Clock::now();
    while (position_.epoch < settings_.epoch_count()) train_epoch();
    if (unlogged_samples_ != 0) record_loss();
    // Reads wait for no step, so the last one has to be in before the test starts.
    client_.barrier();
    client_.synchronize();
    report_.seconds = seconds_since(start_);
    show_progress(settings_.epoch_count() - 1);
    checkpoints_.finish(replica_, position_);
    report_.samples = position_.samples;
    report_.steps = position_.steps;
    report_.checkpoint = checkpoints_.newest();
    report_.failed_checkpoints = checkpoints_.failures();
    report_.refused_pushes = total_of(replica_.repeats());
    report_.partly_refused_pushes = total_of(replica_.partial_pushes());
    evaluate();
    if (is_chief()) describe_state();
    client_.close();
    return report_;
  }

 private:
  bool is_chief() const { return share_.rank == 0; }
  double samples_per_second() const {
    return static_cast<double>(position_.samples - report_.resumed_samples) / seconds_since(start_);
  }

  void add_to_curves(std::vector<CurveLog::Field> fields) {
    fields.insert(fields.begin(), {{"step", position_.steps},
                                   {"samples", position_.samples},
                                   {"seconds", seconds_since(start_)}});
    curves_.add(fields);
  }

  std::uint64_t total_of(const std::uint64_t own) {
    std::uint64_t total = 0;
    for (const std::uint64_t count : gather_values(client_, std::span(&own, 1))) total += count;
    return total;
  }

  void check_warm_tables() const {
    const std::string& source = settings_.checkpoints.warm_start;
    std::vector<std::string> empty;
    for (const Table& table : replica_.tables()) {
      if (table.size() == 0) empty.push_back(table.name());
    }
    require(empty.size() < replica_.tables().size(),
            "{} has rows for none of this model's tables, which have names such as '{}'", source,
            replica_.tables().front().name());
    if (!empty.empty())
      log_warning(fmt::format("{} has no rows for tables {}", source, fmt::join(empty, ", ")));
  }

  std::unique_ptr<data::SampleSource> rest_of_epoch() {
    auto samples =
        data::shuffle(training_samples(settings_), settings_.shuffle_buffer,
                      hash_key(static_cast<Key>(position_.epoch), mix(settings_.seed + 1)));
    for (std::uint64_t left = position_.batch * settings_.batch_size; left != 0;) {
      const std::uint64_t count = std::min(left, kSkippedPerBarrier);
      samples->skip(count);
      left -= count;
      checkpoints_.stop_if_asked();
      client_.barrier();
    }
    return samples;
  }

  void train_epoch() {
    const std::uint64_t epoch = position_.epoch;
    data::BatchStream batches(rest_of_epoch(), share_);
    std::optional<data::SampleBatch> next = batches.next();
    if (!next)
      throw InvalidArgument(
          fmt::format("the data ends before batch {} of an epoch", position_.batch + 1));
    if (position_.has_prefetched) replica_.load_prefetched(*next);
    while (const std::optional<data::SampleBatch> batch = std::exchange(next, std::nullopt)) {
      next = batches.next();
      replica_.train(*batch, settings_.prefetch && next ? &*next : nullptr);
      position_ = {position_.steps + 1, position_.samples + batch->global_size,
                   next ? epoch : epoch + 1, next ? position_.batch + 1 : 0,
                   replica_.has_prefetched()};
      unlogged_samples_ += batch->global_size;
      if (position_.steps % settings_.log_steps == 0) {
        record_loss();
        if (next_progress_.passed()) show_progress(epoch);
      }
      checkpoints_.after_step(replica_, position_);
    }
  }

  void record_loss() {
    const double own = replica_.take_loss();
    double total = 0;
    for (const double loss : gather_values(client_, std::span(&own, 1))) total += loss;
    if (!std::isfinite(total)) throw_diverged(position_.steps);
    report_.train_losses.push_back(total /
                                   static_cast<double>(std::exchange(unlogged_samples_, 0)));
    add_to_curves(
        {{"loss", report_.train_losses.back()}, {"samples_per_second", samples_per_second()}});
  }

  void show_progress(std::uint64_t epoch) {
    next_progress_ = Deadline(kProgressInterval);
    if (!is_chief() || report_.train_losses.empty()) return;
    log_info(fmt::format("epoch {}/{}  step {}  samples {}  loss {:.4f}  {:.0f} samples/s",
                         epoch + 1, settings_.epoch_count(), position_.steps, position_.samples,
                         report_.train_losses.back(), samples_per_second()));
  }

  // All of them on the chief, and none elsewhere.
  std::vector<Prediction> predict_test_samples() {
    data::BatchStream batches(test_samples(settings_), share_);
    std::vector<Prediction> all;
    std::vector<Prediction> own;
    for (std::uint32_t count = 1;; ++count) {
      const std::optional<data::SampleBatch> batch = batches.next();
      if (batch) replica_.predict(*batch, own);
      if (batch && count % kTestBatchesPerGather != 0) continue;
      checkpoints_.stop_if_asked();
      const std::vector<Prediction> gathered = gather_values<Prediction>(client_, own);
      if (is_chief()) all.insert(all.end(), gathered.begin(), gathered.end());
      if (!batch) return all;
      own.clear();
    }
  }

  void evaluate() {
    replica_.before_evaluation();
    std::vector<Prediction> predictions = predict_test_samples();
    if (predictions.empty()) return;
    const double loss = log_loss(predictions);
    if (!std::isfinite(loss)) throw_diverged(position_.steps);
    report_.test_samples = predictions.size();
    report_.test_logloss = loss;
    report_.test_auc = auc(std::move(predictions));
    if (!report_.test_auc) log_warning("all test samples have the same label, so there is no AUC");
    add_to_curves({{"test_auc", report_.test_auc}, {"test_logloss", loss}});
    report_.best_auc = best_auc(settings_);
  }

  void describe_state() {
    for (const Table& table : replica_.tables()) {
      const TableStats stats = table.stats();
      report_.rows += stats.rows;
      report_.skipped_rows += stats.skipped_rows;
    }
    if (report_.steps != 0 && replica_.tables().front().stats().steps == 0) {
      log_warning(
          "the pushes never filled a quorum, so the tables are untrained; lower --grads-to-wait");
    }
    report_.digest = replica_.digest();
  }

  const Settings& settings_;
  data::BatchShare share_;
  CurveLog curves_;
  Client client_;
  JobCheckpoints checkpoints_;
  Position position_;
  Replica replica_;

  Report report_;
  Clock::time_point start_;
  std::uint64_t unlogged_samples_ = 0;
  Deadline next_progress_{Duration(0)};
};

}  // namespace

Report run_worker(const Settings& settings, ClientOptions options, StopRequested stop_requested) {
  options.reduction = Reduction::kSum;
  return Trainer(settings, options, std::move(stop_requested)).run();
}

}  // namespace hotrow::train
