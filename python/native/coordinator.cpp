#include "host/base/errors.h"
#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

using OwnedCoordinator = Owned<Coordinator>;
// Returns 0 and a result, or an error's code and text.
using Task = std::function<std::pair<int, nb::bytes>(nb::bytes)>;
using Tasks = std::map<std::string, Task>;

CoordinatorOptions coordinator_options(const OptionValues& values) {
  CoordinatorOptions o;
  Options(values).read("address", o.address, "token", o.token, "timeout", o.timeout, "patience",
                       o.patience, "attempts", o.attempts, "task_timeout", o.task_timeout,
                       "allow_local_runs", o.allow_local_runs);
  return o;
}

Functions functions_of(const Tasks& tasks) {
  Functions functions;
  for (const auto& [name, task] : tasks) {
    functions.define(name, [run = task](const std::string& argument) {
      const nb::gil_scoped_acquire gil;
      if (!gil) throw Cancelled("Python is exiting");
      const auto [code, outcome] = run(to_bytes(argument));
      if (code != 0) throw_error(static_cast<ErrorCode>(code), from_bytes(outcome));
      return from_bytes(outcome);
    });
  }
  return functions;
}

// `callback` must outlive the result.
template <class Count>
std::function<void(Count, const std::vector<std::string>&)> taking_bytes(nb::handle callback) {
  if (callback.is_none()) return {};
  return [callback](Count count, const std::vector<std::string>& results) {
    const nb::gil_scoped_acquire gil;
    callback(count, to_bytes(results));
  };
}

void fit_with(const OwnedCoordinator& coordinator, const OptionValues& values) {
  FitOptions o;
  Options(values).read("function", o.function, "epochs", o.epochs, "steps_per_epoch",
                       o.steps_per_epoch, "steps_per_task", o.steps_per_task, "evaluation_steps",
                       o.evaluation_steps, "evaluation", o.evaluation, "evaluation_parts",
                       o.evaluation_parts);
  o.on_epoch_end = taking_bytes<std::uint32_t>(values["on_epoch_end"]);
  o.on_evaluation = taking_bytes<std::uint64_t>(values["on_evaluation"]);
  unlocked([&] { coordinator->fit(o); });
}

}  // namespace

void bind_coordinator(nb::module_& module) {
  nb::class_<std::stop_source>(module, "StopSource")
      .def(nb::init<>())
      .def("request_stop",
           [](const std::stop_source& source) { unlocked([&] { source.request_stop(); }); })
      .def("stop_requested",
           [](const std::stop_source& source) { return source.stop_requested(); });

  nb::class_<Owned<Future>>(module, "Future")
      .def("wait_for",
           [](const Owned<Future>& future, nb::handle seconds) {
             return unlocked_method(&Future::wait_for)(future, duration_of("timeout", seconds));
           })
      .def("get", [](const Owned<Future>& future) {
        return to_bytes(unlocked_method(&Future::get)(future));
      });

  nb::class_<OwnedCoordinator>(module, "Coordinator")
      .def("address", unlocked_method(&Coordinator::address))
      .def("worker_count", unlocked_method(&Coordinator::worker_count))
      .def("schedule",
           [](const OwnedCoordinator& self, const std::string& name, const nb::bytes& argument) {
             return Owned(unlocked_method(&Coordinator::schedule)(self, name, from_bytes(argument),
                                                                  std::nullopt));
           })
      .def("join", unlocked_method(&Coordinator::join))
      .def("done", unlocked_method(&Coordinator::done))
      .def("cancel", unlocked_method(&Coordinator::cancel))
      .def("fit", &fit_with)
      .def("run",
           [](const OwnedCoordinator& self, const std::string& name, const nb::bytes& argument) {
             return to_bytes(unlocked_method(&Coordinator::run)(self, name, from_bytes(argument)));
           })
      .def("reduce", [](const OwnedCoordinator& self, const std::string& how,
                        const std::vector<double>& values) {
        return unlocked_method(&Coordinator::reduce)(self, named<Aggregation>("how", how), values);
      });

  module.def("coordinate", [](const OptionValues& options, const Tasks& tasks) {
    const CoordinatorOptions read = coordinator_options(options);
    return Owned(unlocked([&] { return Coordinator(read, functions_of(tasks)); }));
  });
  module.def("work_for",
             [](const OptionValues& options, const Tasks& tasks, const std::stop_source& stop) {
               const CoordinatorOptions read = coordinator_options(options);
               unlocked([&] { work_for(read, functions_of(tasks), stop.get_token()); });
             });
}

}  // namespace hotrow::python
