#include "host/base/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "host/base/child_process.h"
#include "hotrow/error.h"

namespace hotrow {

const void* load_module_entry(const std::string& name) {
  const std::filesystem::path program = own_program();
  const auto path = program.parent_path().parent_path() / "lib/hotrow" / ("lib" + name + ".so");
  // The library is never closed, since its objects and exceptions may live until the process ends.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, (name + "_module").c_str());
  if (entry == nullptr) throw IoError(dlerror());
  return reinterpret_cast<const void* (*)()>(entry)();
}

}  // namespace hotrow
