#include "tests/support/program.h"

#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace hotrow::test {

std::string program_path() {
  return std::filesystem::path(own_program()).replace_filename("hotrow");
}

bool is_running(pid_t pid) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  return !status.empty() && status[status.rfind(')') + 2] != 'Z';
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Environment file_faults(const std::string& fault, const std::string& value) {
  return {{"LD_PRELOAD", HOTROW_FILE_FAULTS},
          {"ASAN_OPTIONS", "verify_asan_link_order=0"},
          {"HOTROW_FAULT_" + fault, value}};
}

Program::Program(const Words& arguments, Environment environment)
    : child_([&] {
        environment["HOTROW_LOG"] = "info";
        return Command{Words{program_path()} + arguments, environment, true};
      }()) {}

bool Program::read_line() {
  const std::optional<std::string> line = child_.await_line(deadline_);
  if (deadline_.passed()) throw std::runtime_error("hotrow is taking too long:\n" + output_);
  if (line) output_ += *line + '\n';
  return line.has_value();
}

std::string Program::await_line(const std::string& text) {
  while (output_.find(text) == std::string::npos) {
    if (!read_line()) throw std::runtime_error("hotrow never said '" + text + "':\n" + output_);
  }
  const std::size_t at = output_.find(text);
  const std::size_t begin = output_.rfind('\n', at) + 1;
  return output_.substr(begin, output_.find('\n', at) - begin);
}

std::string Program::await_next(const std::string& text) {
  while (true) {
    const std::size_t begin = output_.size();
    if (!read_line()) throw std::runtime_error("hotrow never said '" + text + "':\n" + output_);
    if (output_.find(text, begin) != std::string::npos) return output_.substr(begin);
  }
}

std::string Program::served_address() {
  await_line("serving shard");
  const std::size_t begin = output_.size();
  if (!read_line()) throw std::runtime_error("hotrow printed no address:\n" + output_);
  return output_.substr(begin, output_.size() - begin - 1);
}

pid_t Program::pid_of(const std::string& name) {
  const std::string line =
      await_line(name + (name.starts_with("server") ? ": serving" : ": working"));
  return std::stoi(line.substr(line.rfind(' ')));
}

int Program::finish() {
  while (read_line()) {
  }
  const std::optional<int> status = child_.wait(deadline_);
  if (!status) throw std::runtime_error("hotrow does not exit:\n" + output_);
  return WIFSIGNALED(*status) ? -WTERMSIG(*status) : WEXITSTATUS(*status);
}

nlohmann::json train(const Words& arguments) {
  Program program(Words{"train", "--json"} + arguments);
  if (program.finish() != 0) throw std::runtime_error("hotrow failed:\n" + program.output());
  return nlohmann::json::parse(program.await_line("{\"samples\""));
}

}  // namespace hotrow::test
