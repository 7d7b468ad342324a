// A CurveLog appends the points of a job's training curves to a file, each as a line of JSON.

#pragma once

#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace hotrow::train {

class CurveLog {
 public:
  // A field's name must need no escaping in JSON, and its value must be finite or absent.
  struct Field {
    const char* name;
    std::optional<double> value;
  };

  // With no path it does nothing. Throws InvalidArgument if the file cannot be opened.
  explicit CurveLog(std::string path);

  // A failure is logged once, and ends the curves but not the job.
  void add(const std::vector<Field>& fields);

 private:
  std::string path_;
  std::ofstream file_;
};

// Returns whether the file's first line is one that a training job wrote.
bool starts_with_curves(const std::string& path);

}  // namespace hotrow::train
