#include "host/train/trainer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "host/base/deadline.h"
#include "host/base/errors.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/data/order/lane_pass.h"
#include "host/job/collectives.h"
#include "host/train/checkpoints/job_checkpoints.h"
#include "host/train/curve_log.h"
#include "host/train/generated_data.h"
#include "host/train/handover.h"
#include "host/train/progress.h"
#include "host/train/steps/batch_tasks.h"

namespace hotrow::train {
namespace {

constexpr Duration kProgressInterval{500};

[[noreturn]] void throw_diverged(std::uint64_t step) {
  throw InternalError(fmt::format(
      "training diverged: the loss is NaN or infinite by step {}; lower --lr or --dense-lr", step));
}

// What a worker takes from one generation of its group to the next.
struct WorkerSnapshot {
  JobState state;
  // With an allreduce, these are the weights and their optimizer's state.
  std::vector<float> dense;
};

// Trains for one generation.
class Trainer {
 public:
  Trainer(const Settings& settings, const job::Generation& generation, const WorkerSnapshot& before,
          Coordinator* coordinator)
      : settings_(settings),
        generation_(generation),
        hands_out_batches_(coordinator != nullptr),
        share_{settings.batch_size, static_cast<std::uint32_t>(generation.client.rank),
               static_cast<std::uint32_t>(generation.client.world_size)},
        curves_(is_first() ? settings.curves_file : ""),
        client_(generation.client),
        checkpoints_(settings, client_, generation.client, state_.saves,
                     generation.is_told_to_stop) {
    const bool is_continuing = generation.loss.empty();
    // This comes before anything is declared.
    is_continuing ? continue_from(before.state) : start_from_checkpoint(before.state);
    runner_ = std::make_unique<ModelRunner>(settings, client_, generation.client,
                                            largest_part(share_, position_.place.lanes.size()));
    if (settings.checkpoints.are_used()) runner_->dense().load_state(position_.steps);
    if (is_continuing) runner_->dense().take_over(before.dense, state_.dense, position_.steps);
    steps_ = hands_out_batches_ ? make_queued_steps(settings, generation.client, *coordinator)
                                : make_shared_steps(settings, client_, *runner_, share_);
  }

  Report run() {
    if (is_first()) announce();
    counted_until_ = Clock::now();
    evaluate_if_due();  // A change of workers may have cut it short.
    while (position_.epoch < settings_.epoch_count()) {
      const std::uint64_t epoch = position_.epoch;
      train_one_step();
      const bool has_new_loss = position_.steps % settings_.log_steps == 0;
      if (has_new_loss) record_loss();
      if (is_first() && next_progress_.passed()) show_progress(epoch, has_new_loss);
      evaluate_if_due();
      const Clock::time_point before_saving = Clock::now();
      if (is_settled()) checkpoints_.after_step(*runner_, position_);
      history_.times.add(StepPart::kSaving, {seconds_since(before_saving), 1});
      if (is_first() && !checkpoints_.is_saving() && generation_.has_newcomers())
        throw job::Regroup{};
    }
    if (unlogged_samples_ != 0) record_loss();
    client_.barrier();
    state_.previous = position_;  // Every push is in.
    client_.synchronize();
    count_seconds();
    if (is_first() && !history_.train_losses.empty())
      log_info(describe_progress(progress(settings_.epoch_count() - 1)));
    checkpoints_.finish(*runner_, position_);
    const Report report = conclude();
    client_.close();
    return report;
  }

  WorkerSnapshot snapshot() {
    state_.dense = runner_->dense().progress();
    return {state_, runner_->dense().copy_state()};
  }

 private:
  bool is_first() const { return share_.rank == 0; }

  void continue_from(const JobState& own) {
    state_ = take_over(client_, generation_.client, own);
    may_be_ahead_ = generation_.client.updates == Updates::kSync
                        ? client_.version() != state_.first_version + position_.steps
                        : !hands_out_batches_;
  }

  // With no checkpoint, the job starts from nothing unless it would lose steps by that.
  void start_from_checkpoint(const JobState& own) {
    const bool has_lost_steps =
        job::on_any_worker(client_, own.position.steps != 0 || client_.version() != 0);
    position_ = checkpoints_.start();
    if (position_.batch == 0 && is_first()) position_.place = start_of(position_.epoch);
    state_.previous = position_;
    history_.resumed_samples = position_.samples;
    history_.resumed_steps = position_.steps;
    state_.first_version = client_.version() - position_.steps;
    if (has_lost_steps && position_.steps == 0)
      throw no_checkpoint_error(settings_, generation_.loss);
    state_ = state_of_first(client_, state_);
  }

  // An epoch's place is part of the position before its first step, so that a step which has to be
  // repeated by other workers has the same samples.
  data::Place start_of(std::uint64_t epoch) const {
    if (epoch >= settings_.epoch_count()) return {data::Place::Order::kByRow};
    return settings_.train_data->start(settings_.shuffling(epoch), share_);
  }

  void announce() const {
    if (hands_out_batches_)
      return log_info(fmt::format("handing out batches from step {} on", position_.steps + 1));
    log_info(fmt::format("training on {}; transport: {}; dense gradients: {}", steps_->device(),
                         steps_->transport(), runner_->dense().collective()));
    if (generation_.client.generation == 0) return;
    log_info(
        fmt::format("{} worker(s) go on from step {}", share_.world_size, position_.steps + 1));
  }

  void train_one_step() {
    const std::uint64_t epoch = position_.epoch;
    std::optional<Steps::Step> taken;
    const std::uint64_t step = position_.steps + 1;
    const bool is_saved_or_scored = is_evaluated(step) || checkpoints_.may_save_after(step);
    while (!(taken = steps_->train(position_, is_saved_or_scored, poll_))) poll_();
    may_be_ahead_ = false;
    history_.skipped_in_training = std::max(history_.skipped_in_training, taken->after.bad_lines);
    Position next{position_.steps + 1, position_.samples + taken->samples, epoch,
                  position_.batch + 1, runner_->has_prefetched(),          std::move(taken->after)};
    if (taken->ends_epoch) {
      epoch_samples_ = next.samples / (epoch + 1);
      next.batch = 0;
      next.place = start_of(++next.epoch);
    }
    state_.previous = std::exchange(position_, std::move(next));
    if (hands_out_batches_) state_.previous = position_;  // Its task has seen every push in.
    unlogged_samples_ += taken->samples;
    history_.times.add(steps_->take_times());
    count_seconds();
  }

  // Whether the shards and the dense weights have had just the steps of the position, which after a
  // change of workers they may not have.
  bool is_settled() const {
    return !may_be_ahead_ && runner_->dense().progress().steps <= position_.steps;
  }

  void count_seconds() {
    const Clock::time_point now = Clock::now();
    history_.seconds +=
        std::chrono::duration<double>(now - std::exchange(counted_until_, now)).count();
  }
  double samples_per_second() const {
    return static_cast<double>(position_.samples - history_.resumed_samples) / history_.seconds;
  }

  void add_to_curves(std::vector<CurveLog::Field> fields) {
    fields.insert(
        fields.begin(),
        {{"step", position_.steps}, {"samples", position_.samples}, {"seconds", history_.seconds}});
    curves_.add(fields);
  }

  void record_loss() {
    const double total = steps_->take_loss();
    if (!std::isfinite(total)) throw_diverged(position_.steps);
    const double mean = total / static_cast<double>(std::exchange(unlogged_samples_, 0));
    history_.train_losses.push_back({position_.steps, position_.samples, history_.seconds, mean});
    add_to_curves({{"loss", mean}, {"samples_per_second", samples_per_second()}});
  }

  // A text file's rows are only an estimate, which the first epoch may pass.
  std::optional<std::uint64_t> samples_left() const {
    if (position_.epoch >= settings_.epoch_count()) return 0;
    const double all = static_cast<double>(epoch_samples_) * settings_.epoch_count();
    const double left = all - static_cast<double>(position_.samples);
    return left >= 1 && left < 1e19 ? std::optional(static_cast<std::uint64_t>(left))
                                    : std::nullopt;
  }

  ProgressState progress(std::uint64_t epoch) const {
    const std::vector<LossPoint>& losses = history_.train_losses;
    return {epoch + 1,
            settings_.epoch_count(),
            position_.steps,
            position_.samples,
            samples_left(),
            samples_per_second(),
            losses.empty() ? std::nullopt : std::optional(losses.back().loss)};
  }

  void show_progress(std::uint64_t epoch, bool has_new_loss) {
    if (const std::size_t width = status_line_width(); width != 0) {
      show_status_line(draw_progress(progress(epoch), width));
    } else if (has_new_loss) {
      log_info(describe_progress(progress(epoch)));
    } else {
      return;
    }
    next_progress_ = Deadline(kProgressInterval);
  }

  // Returns nothing except on rank 0.
  std::optional<Evaluation> evaluate() {
    Scorer tested = steps_->score_test_samples(poll_);
    if (tested.count() == 0) return std::nullopt;
    Evaluation evaluation{position_.steps, tested.count(), tested.scores()};
    if (!std::ranges::all_of(evaluation.scores, &Score::is_finite)) throw_diverged(position_.steps);
    const Score& first = evaluation.scores.front();
    std::vector<CurveLog::Field> fields{{"test_auc", first.auc}, {"test_logloss", first.logloss}};
    if (first.rmse) fields.push_back({"test_rmse", first.rmse});
    add_to_curves(fields);
    return evaluation;
  }

  bool is_evaluated(std::uint64_t step) const {
    return settings_.eval_steps != 0 && step % settings_.eval_steps == 0;
  }

  void evaluate_if_due() {
    const std::uint64_t last =
        history_.evaluations.empty() ? history_.resumed_steps : history_.evaluations.back().step;
    if (!is_evaluated(position_.steps) || position_.steps <= last) return;
    const std::string own = protocol::encode(evaluate().value_or(Evaluation{position_.steps}));
    const std::string of_first = client_.all_gather(own).front();
    if (of_first.empty()) throw Unavailable("worker 0 has left during an evaluation");
    counted_until_ = Clock::now();
    const Evaluation& evaluation =
        history_.evaluations.emplace_back(protocol::decode<Evaluation>(of_first));
    for (std::size_t i = 0; is_first() && i < evaluation.scores.size(); ++i)
      log_info(fmt::format("step {}  test {}{}", evaluation.step, evaluation.scores[i].describe(),
                           settings_.of_label(i)));
  }

  Report conclude() {
    Report report;
    static_cast<History&>(report) = history_;
    report.samples = position_.samples;
    report.steps = position_.steps;
    report.checkpoint = state_.saves.newest;
    report.failed_checkpoints = state_.saves.failures;
    report.refused_pushes = steps_->refusals();
    report.test = evaluate();
    report.skipped_lines = history_.skipped_in_training + steps_->skipped_in_test();
    report.workers = steps_->workers();
    report.device = steps_->device();
    report.transport = steps_->transport();
    report.collective = runner_->dense().collective();
    report.is_complete = is_first();
    if (!is_first()) return report;

    if (report.test) report.best_auc = best_auc(settings_);
    for (std::size_t i = 0; report.test && i < report.test->scores.size(); ++i) {
      const Score& score = report.test->scores[i];
      if (!score.logloss && !score.rmse)
        log_warning("all test samples have a weight of 0, so there is no score" +
                    settings_.of_label(i));
      if (score.logloss && !score.auc)
        log_warning("all test samples have the same label, so there is no AUC" +
                    settings_.of_label(i));
    }
    for (const Table& table : runner_->tables()) {
      const TableStats stats = table.stats();
      report.tables.push_back({table.name(), stats.rows});
      report.rows += stats.rows;
      report.skipped_rows += stats.skipped_rows;
    }
    if (report.steps != 0 && runner_->tables().front().stats().steps == 0) {
      log_warning(
          "the pushes never filled a quorum, so the tables are untrained; lower --grads-to-wait");
    }
    report.digest = runner_->digest();
    return report;
  }

  const Settings& settings_;
  const job::Generation& generation_;
  bool hands_out_batches_;
  data::BatchShare share_;
  CurveLog curves_;
  JobState state_;
  Position& position_ = state_.position;
  History& history_ = state_.history;
  Client client_;
  JobCheckpoints checkpoints_;
  std::unique_ptr<ModelRunner> runner_;
  std::unique_ptr<Steps> steps_;
  Steps::Poll poll_ = [this] {
    if (is_settled()) checkpoints_.while_idle(*runner_, position_);
  };

  bool may_be_ahead_ = false;
  // The history has counted the seconds up to this time.
  Clock::time_point counted_until_;
  std::uint64_t unlogged_samples_ = 0;
  std::uint64_t epoch_samples_ = settings_.estimated_samples();
  Deadline next_progress_{Duration(0)};
};

class Training final : public job::Work {
 public:
  Training(const Settings& settings, Describe describe, Coordinator* coordinator)
      : settings_(settings), describe_(std::move(describe)), coordinator_(coordinator) {}

  std::string run(const job::Generation& given) override {
    job::Generation generation = given;
    generation.client.reduction = Reduction::kSum;
    if (coordinator_ != nullptr) generation.client.device = "cpu";
    Trainer trainer(settings_, generation, snapshot_, coordinator_);
    generation.on_ready();
    try {
      const Report report = trainer.run();
      snapshot_ = trainer.snapshot();
      return describe_(report);
    } catch (const Error& error) {
      // No generation follows any other error, after which the device may not answer.
      if (blames_peer(error.code())) snapshot_ = trainer.snapshot();
      throw;
    } catch (...) {
      snapshot_ = trainer.snapshot();
      throw;
    }
  }

  std::uint64_t steps() const override { return snapshot_.state.position.steps; }
  std::uint64_t resumed_steps() const override { return snapshot_.state.history.resumed_steps; }

 private:
  const Settings& settings_;
  Describe describe_;
  Coordinator* coordinator_;
  WorkerSnapshot snapshot_;
};

}  // namespace

std::unique_ptr<job::Work> make_training(const Settings& settings, Describe describe,
                                         Coordinator* coordinator) {
  return std::make_unique<Training>(settings, std::move(describe), coordinator);
}

}  // namespace hotrow::train
