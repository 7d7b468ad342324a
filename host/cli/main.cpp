#include <csignal>
#include <iostream>

#include "host/base/errors.h"
#include "host/base/log.h"
#include "host/base/signal_watch.h"
#include "host/base/text.h"
#include "host/cli/commands.h"
#include "host/data/parquet/arrow_module.h"

namespace hotrow::cli {

void print_line(const std::string& line) { print_raw_line(printable_lines(line)); }

void print_raw_line(const std::string& line) {
  std::cout << line << '\n' << std::flush;
  if (!std::cout) throw InternalError("cannot write to standard output: " + system_error_text());
}

}  // namespace hotrow::cli

int main(int argc, char** argv) {
  namespace cli = hotrow::cli;
  hotrow::handle_signals_as_first_process();
  const hotrow::data::BucketsScope buckets;
  try {
    return std::visit([](const auto& command) { return cli::run(command); },
                      cli::parse_arguments(argc, argv));
  } catch (const hotrow::Interrupted& interruption) {
    // The children are gone by now. Dying of the signal tells a calling script to stop too.
    std::ignore = std::raise(interruption.signal);
    return cli::kFailed;
  } catch (const std::exception& error) {
    hotrow::log_error(error.what());
    return hotrow::code_of(error) == hotrow::ErrorCode::kInvalidArgument ? cli::kWrongInput
                                                                         : cli::kFailed;
  }
}
