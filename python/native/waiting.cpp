#include "python/native/waiting.h"

#include "host/base/interruption.h"
#include "host/base/require.h"

namespace hotrow::python {
namespace {

// Python runs signal handlers only on its main thread.
unsigned long main_thread = 0;
thread_local bool is_in_signal_handler = false;

// Once Python is exiting, it ends a daemon thread that asks for the GIL by unwinding its stack,
// which would abort the process. Such a thread stays here instead.
void take_back_gil(PyThreadState* state) noexcept {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

// Returns what a handler has raised, if anything.
std::exception_ptr run_signal_handlers() {
  const nb::gil_scoped_acquire gil;
  is_in_signal_handler = true;
  const bool has_raised = PyErr_CheckSignals() != 0;
  is_in_signal_handler = false;
  return has_raised ? std::make_exception_ptr(nb::python_error()) : nullptr;
}

}  // namespace

void note_main_thread() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
}

void run_unlocked(const std::function<void()>& work) {
  require(!is_in_signal_handler,
          "a signal handler cannot use hotrow while it waits; raise an exception, or set a flag");
  std::exception_ptr raised;
  std::function<bool()> is_interrupted;
  if (PyThread_get_thread_ident() == main_thread) {
    // The call stays interrupted, so that cleaning up does not wait either.
    is_interrupted = [&raised] { return raised || (raised = run_signal_handlers()); };
  }
  const InterruptionScope scope(std::move(is_interrupted));

  std::exception_ptr thrown;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  take_back_gil(state);
  if (raised || thrown) std::rethrow_exception(raised ? raised : thrown);
}

void destroy_unlocked(const std::function<void()>& destroy) noexcept {
  const InterruptionScope never({});
  PyThreadState* const state = PyEval_SaveThread();
  destroy();
  take_back_gil(state);
}

void require_process(pid_t owner) {
  require(getpid() == owner,
          "this belongs to process {}, so its forked child cannot use it. Leave lookups to the "
          "parent, or start the child with 'spawn' and let it connect for itself",
          owner);
}

}  // namespace hotrow::python
