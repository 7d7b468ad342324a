// Each function here binds one part of the C++ API into hotrow._native, which follows it closely.
// The package's Python files give that module its public form.

#pragma once

// Every file of the module must see the same conversions.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "hotrow/hotrow.h"
#include "python/native/tensor.h"
#include "python/native/waiting.h"

namespace hotrow::python {

using ClientClass = nb::class_<Owned<Client>>;

void bind_tensors(nb::module_& module);
void bind_servers(nb::module_& module);
void bind_coordinator(nb::module_& module);
ClientClass bind_client(nb::module_& module);
// These add their methods to the client too.
void bind_variables(nb::module_& module, ClientClass& client);
void bind_tables(nb::module_& module, ClientClass& client);
void bind_steps(nb::module_& module, ClientClass& client);
void bind_features(nb::module_& module, ClientClass& client);
void bind_checkpoints(nb::module_& module, ClientClass& client);

inline nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }
inline std::string from_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

inline std::vector<nb::bytes> to_bytes(const std::vector<std::string>& texts) {
  std::vector<nb::bytes> all;
  all.reserve(texts.size());
  for (const std::string& text : texts) all.push_back(to_bytes(text));
  return all;
}

}  // namespace hotrow::python
