#include "host/train/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "host/core/deadline.h"
#include "host/core/log.h"
#include "host/data/criteo.h"
#include "host/data/planted_clicks.h"
#include "host/data/shuffle.h"
#include "host/train/replica.h"
#include "hotrow/error.h"

namespace hotrow::train {
namespace {

constexpr Duration kProgressInterval{500};
// Workers exchange predictions this often, which also keeps them within a deadline of each other.
constexpr std::uint32_t kTestBatchesPerGather = 32;
constexpr std::size_t kGatherBytes = 64 << 10;
constexpr std::uint64_t kMaxGeneratedTestSamples = 100'000;

// Every worker's values, in an order that depends only on how many each has.
template <class T>
std::vector<T> gather_values(Client& client, std::span<const T> own) {
  std::vector<T> all;
  for (bool more = true; more;) {
    const auto part = std::as_bytes(own.first(std::min(own.size(), kGatherBytes / sizeof(T))));
    own = own.subspan(part.size() / sizeof(T));
    more = false;
    for (const std::string& bytes :
         client.all_gather({reinterpret_cast<const char*>(part.data()), part.size()})) {
      if (bytes.empty()) continue;
      const std::size_t start = all.size();
      all.resize(start + bytes.size() / sizeof(T));
      std::memcpy(&all[start], bytes.data(), bytes.size());
      more |= bytes.size() == kGatherBytes;
    }
  }
  return all;
}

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
  Trainer(const Settings& settings, const ClientOptions& options)
      : settings_(settings),
        share_{settings.batch_size, static_cast<std::uint32_t>(options.rank),
               static_cast<std::uint32_t>(options.world_size)},
        client_(options),
        replica_(settings, client_, options, share_.largest_part()) {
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
    for (std::uint32_t epoch = 0; epoch < settings_.epoch_count(); ++epoch) train_epoch(epoch);
    if (unlogged_samples_ != 0) record_loss();
    // Reads wait for no step, so the last one has to be in before the test starts.
    client_.barrier();
    client_.synchronize();
    report_.seconds = elapsed_seconds();
    show_progress(settings_.epoch_count() - 1);
    report_.refused_pushes = total_of(replica_.repeats());
    report_.partly_refused_pushes = total_of(replica_.partial_pushes());
    evaluate();
    if (is_chief()) describe_state();
    client_.close();
    return report_;
  }

 private:
  bool is_chief() const { return share_.rank == 0; }
  double elapsed_seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

  std::uint64_t total_of(const std::uint64_t own) {
    std::uint64_t total = 0;
    for (const std::uint64_t count : gather_values(client_, std::span(&own, 1))) total += count;
    return total;
  }

  void train_epoch(std::uint32_t epoch) {
    data::BatchStream batches(data::shuffle(training_samples(settings_), settings_.shuffle_buffer,
                                            hash_key(epoch, mix(settings_.seed + 1))),
                              share_);
    std::optional<data::SampleBatch> next = batches.next();
    while (const std::optional<data::SampleBatch> batch = std::exchange(next, std::nullopt)) {
      next = batches.next();
      replica_.train(*batch, settings_.prefetch && next ? &*next : nullptr);
      report_.samples += batch->global_size;
      unlogged_samples_ += batch->global_size;
      if (++report_.steps % settings_.log_steps != 0) continue;
      record_loss();
      if (next_progress_.passed()) show_progress(epoch);
    }
  }

  void record_loss() {
    const double own = replica_.take_loss();
    double total = 0;
    for (const double loss : gather_values(client_, std::span(&own, 1))) total += loss;
    if (!std::isfinite(total)) throw_diverged(report_.steps);
    report_.train_losses.push_back(total /
                                   static_cast<double>(std::exchange(unlogged_samples_, 0)));
  }

  void show_progress(std::uint32_t epoch) {
    next_progress_ = Deadline(kProgressInterval);
    if (!is_chief() || report_.train_losses.empty()) return;
    log_info(fmt::format("epoch {}/{}  step {}  samples {}  loss {:.4f}  {:.0f} samples/s",
                         epoch + 1, settings_.epoch_count(), report_.steps, report_.samples,
                         report_.train_losses.back(),
                         static_cast<double>(report_.samples) / elapsed_seconds()));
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
    if (!std::isfinite(loss)) throw_diverged(report_.steps);
    report_.test_samples = predictions.size();
    report_.test_logloss = loss;
    report_.test_auc = auc(std::move(predictions));
    if (!report_.test_auc) log_warning("all test samples have the same label, so there is no AUC");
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
  Client client_;
  Replica replica_;

  Report report_;
  Clock::time_point start_;
  std::uint64_t unlogged_samples_ = 0;
  Deadline next_progress_{Duration(0)};
};

}  // namespace

Report run_worker(const Settings& settings, ClientOptions options) {
  options.reduction = Reduction::kSum;
  return Trainer(settings, options).run();
}

}  // namespace hotrow::train
