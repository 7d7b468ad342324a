#include "host/train/checkpoints/job_checkpoints.h"

#include <thread>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/job/collectives.h"
#include "host/train/checkpoints/file_record.h"
#include "host/train/checkpoints/warm_start.h"

namespace hotrow::train {

JobCheckpoints::JobCheckpoints(const Settings& settings, Client& client,
                               const ClientOptions& options, SaveHistory& history,
                               std::function<bool()> is_told_to_stop)
    : settings_(settings),
      wanted_(settings.checkpoints),
      client_(client),
      options_(options),
      is_told_to_stop_(std::move(is_told_to_stop)),
      // A vote is a barrier, which costs more where the workers do not already keep step.
      vote_interval_(options.updates == Updates::kSync ? 100 : 1000),
      history_(history) {}

Position JobCheckpoints::start() {
  if (!wanted_.are_used()) return {};
  Position position;
  safe_step_ = job::on_first_rank<std::uint64_t>(client_, [&](const Progress& progress) {
    position = restore([&] {
      if (is_told_to_stop_()) throw job::Stopped{};
      progress();
    });
    return position.steps;
  });
  position.steps = *safe_step_;
  return position;
}

Position JobCheckpoints::restore(const Progress& progress) {
  Position position;
  const auto check_resume = [&](const CheckpointInfo& saved) {
    require_same_settings(saved, settings_);
    position = position_in(saved);
    require(position.epoch + (position.batch == 0 ? 0 : 1) <= settings_.epoch_count(),
            "checkpoint {} has gone past --epochs {}", saved.path, settings_.epoch_count());
    history_.files = record_files(settings_.train_files,
                                  history_.files.empty() ? saved.metadata : history_.files,
                                  settings_.read_threads, progress);
    require_same_files(saved, settings_.train_files, history_.files, progress);
  };
  if (!wanted_.folder.empty()) {
    if (const auto saved = client_.resume(
            wanted_.folder, {.check = check_resume, .progress = progress, .claim = true})) {
      log_info(fmt::format("resuming from step {} of {}{}", saved->step, saved->path,
                           wanted_.warm_start.empty() ? "" : ", so --warm-start is not read"));
      history_.newest = saved->path;
      history_.newest_step = saved->step;
      return position;
    }
    history_.files = record_files(settings_.train_files, {}, settings_.read_threads, progress);
  }
  if (!wanted_.warm_start.empty()) warm_start(settings_, client_, options_, progress);
  return {};
}

bool JobCheckpoints::is_overdue(const Position& position) const {
  if (std::chrono::duration<double>(history_.seconds_since) >= wanted_.interval) return true;
  // The first vote makes up for a save that a change of workers prevented or cut short.
  const std::uint64_t due =
      wanted_.steps == 0 ? 0 : position.steps - position.steps % wanted_.steps;
  return next_vote_ == 0 && std::max(due, history_.begun_step) > history_.newest_step.value_or(0);
}

// A vote at every step would slow the job, so rank 0 spaces them by how long steps take.
JobCheckpoints::Vote JobCheckpoints::vote(const Position& position) {
  const Clock::time_point now = Clock::now();
  const bool was_soon = now - std::exchange(last_vote_, now) < vote_interval_;
  history_.seconds_since +=
      std::chrono::duration<double>(now - std::exchange(counted_until_, now)).count();
  const Vote own{is_told_to_stop_(),
                 is_overdue(position),
                 was_soon ? 2 * steps_between_votes_ : (steps_between_votes_ + 1) / 2,
                 history_.newest_step,
                 history_.failures,
                 history_.seconds_since};
  const std::vector<Vote> votes = job::gather_one_each(client_, own);
  Vote result = votes.front();
  result.stops = std::ranges::any_of(votes, &Vote::stops);
  if (history_.newest_step != result.newest_step) history_.newest.clear();
  history_.newest_step = result.newest_step;
  history_.failures = result.failures;
  history_.seconds_since = result.seconds_since;
  steps_between_votes_ = result.steps_to_next;
  next_vote_ = position.steps + steps_between_votes_;
  return result;
}

void JobCheckpoints::after_step(ModelRunner& runner, const Position& position) {
  if (wanted_.folder.empty()) return;
  const Vote decided = position.steps >= next_vote_ ? vote(position) : Vote{};
  if (decided.stops) {
    save(runner, position, Occasion::kStop);
    throw job::Stopped{};
  }
  if (decided.saves || is_due(position.steps)) {
    save(runner, position, Occasion::kDue);
  } else if (pending_ && pending_->is_done()) {
    await_save({});
  }
}

bool JobCheckpoints::may_save_after(std::uint64_t step) const {
  return !wanted_.folder.empty() && (step >= next_vote_ || is_due(step));
}

void JobCheckpoints::while_idle(ModelRunner& runner, const Position& position) {
  if (pending_ && pending_->is_done()) await_save({});
  if (wanted_.folder.empty()) return;
  if (!job::on_any_worker(client_, is_told_to_stop_())) return;
  if (safe_step_ != position.steps) save(runner, position, Occasion::kStop);
  throw job::Stopped{};
}

void JobCheckpoints::finish(ModelRunner& runner, const Position& position) {
  if (!wanted_.folder.empty()) save(runner, position, Occasion::kEnd);
}

void JobCheckpoints::save(ModelRunner& runner, const Position& position, Occasion occasion) {
  const bool is_last = occasion != Occasion::kDue;
  history_.begun_step = position.steps;
  runner.store_state(client_.rank() == 0);
  client_.barrier();
  job::on_first_rank<char>(client_, [&](const Progress& progress) {
    await_save(progress);
    if (history_.newest_step != position.steps || history_.newest.empty())
      start_save(runner, position, progress);
    if (is_last) await_save(progress);
    if (is_last && history_.newest_step != position.steps) {
      throw IoError(fmt::format("step {} could not be saved, and {}", position.steps,
                                history_.newest.empty()
                                    ? "there is no checkpoint"
                                    : "the newest checkpoint is " + history_.newest));
    }
    if (occasion == Occasion::kStop) {
      log_info(fmt::format("stopped after step {}; the same command goes on from there",
                           position.steps));
    }
    history_.seconds_since = 0;
    counted_until_ = Clock::now();
    return 'y';
  });
  if (is_last) safe_step_ = position.steps;
}

void JobCheckpoints::start_save(ModelRunner& runner, const Position& position,
                                const Progress& progress) {
  Metadata metadata = history_.files;
  metadata.merge(record_settings(settings_));
  metadata.merge(record_position(position));
  metadata["dense.shapes"] = runner.dense_shapes();
  const SaveOptions options{position.steps,
                            wanted_.keep.value_or(std::max(3U, wanted_.increments + 2)),
                            wanted_.increments, metadata, progress};
  try {
    try {
      pending_ = client_.save_async(wanted_.folder, options);
    } catch (const DataLoss& error) {
      log_warning(error.what());  // It is about a warm start's variables, which are unused.
      pending_ = client_.save_async(wanted_.folder, options);
    }
  } catch (const IoError& error) {
    log_error(fmt::format("step {} was not saved: {}", position.steps, error.what()));
    ++history_.failures;
  }
}

void JobCheckpoints::await_save(const Progress& progress) {
  const std::optional<SaveTicket> ticket = std::exchange(pending_, std::nullopt);
  if (!ticket) return;
  while (!ticket->is_done()) {
    std::this_thread::sleep_for(Duration(2));
    progress();
  }
  try {
    const CheckpointInfo saved = ticket->wait();
    log_info(fmt::format("saved {} ({}{})", saved.path, describe_bytes(saved.bytes),
                         saved.parent.empty() ? "" : ", incremental"));
    history_.newest = saved.path;
    history_.newest_step = saved.step;
  } catch (const IoError&) {
    ++history_.failures;  // The client has logged it.
  }
}

}  // namespace hotrow::train
