#include "runtime/registry.h"

#include "runtime/api.h"

namespace gpusim {
namespace {

// The handle given to the program points at one of these.
struct Binary {
  const void* wrapper;
  std::shared_ptr<Module> module;
};

struct Variable {
  void** binary;
  std::string symbol;
};

struct Registry {
  std::unordered_map<const void*, Kernel>
      kernels;  // the host stub's address doubles as the cudaKernel_t
  std::unordered_map<const void*, Variable> variables;
};

Registry& registry() {
  static Registry* instance = new Registry;
  return *instance;
}

// Calls use(module), reading the PTX if this is its first use.
template <class Use>
auto with_module(void** handle, const std::string& symbol, Use use) {
  Binary& binary = *reinterpret_cast<Binary*>(handle);
  try {
    if (!binary.module)
      binary.module = std::make_shared<Module>(read_fatbin(binary.wrapper, symbol));
    return use(binary.module);
  } catch (const Unsupported& error) {
    fatal("unsupported PTX in " + demangle(symbol) + ": " + error.what);
  }
}

u64 variable_address(void** binary, const std::string& symbol) {
  return with_module(binary, symbol, [&](auto& module) {
    return module->address_of(symbol, this_thread().device);
  });
}

}  // namespace

Kernel& find_kernel(const void* function) {
  const auto it = registry().kernels.find(function);
  require(it != registry().kernels.end(), cudaErrorInvalidDeviceFunction);
  return it->second;
}

Kernel::OnDevice& load_kernel(const void* function) {
  Kernel& kernel = find_kernel(function);
  const int device = this_thread().device;
  Kernel::OnDevice& loaded = kernel.devices[device];
  if (!loaded.program) {
    loaded.program = with_module(kernel.binary, kernel.symbol,
                                 [&](auto& module) { return link(module, kernel.symbol, device); });
    loaded.max_dynamic_shared_bytes =
        kSharedDefault - std::min(kSharedDefault, loaded.program->static_shared_bytes);
  }
  return loaded;
}

const Allocation& find_symbol(const void* host_variable) {
  const auto it = registry().variables.find(host_variable);
  require(it != registry().variables.end(), cudaErrorInvalidSymbol);
  return *memory().find(variable_address(it->second.binary, it->second.symbol));
}

}  // namespace gpusim

using namespace gpusim;

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new Binary{wrapper});
}
void __cudaRegisterFatBinaryEnd(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaUnregisterFatBinary(void** binary) {
  const Lock lock;
  const auto belongs = [&](const auto& entry) { return entry.second.binary == binary; };
  std::erase_if(registry().kernels, belongs);
  std::erase_if(registry().variables, belongs);
  delete reinterpret_cast<Binary*>(binary);
}

void __cudaRegisterFunction(void** binary, const char* stub, char*, const char* symbol, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  const Lock lock;
  registry().kernels.try_emplace(stub, Kernel{binary, symbol});
}

void __cudaRegisterVar(void** binary, char* host_variable, char*, const char* symbol, int, size_t,
                       int, int) {
  const Lock lock;
  registry().variables.try_emplace(host_variable, Variable{binary, symbol});
}

void __cudaRegisterManagedVar(void** binary, void** host_pointer, char*, const char* symbol, int,
                              size_t, int, int) {
  const Lock lock;
  *host_pointer = reinterpret_cast<void*>(variable_address(binary, symbol));
  registry().variables.try_emplace(*host_pointer, Variable{binary, symbol});
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = reinterpret_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  return api([&] {
    find_kernel(stub);
    __cudaGetKernel(&out(kernel), stub);
  });
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return api([&] { out(address) = reinterpret_cast<void*>(find_symbol(symbol).begin); });
}

cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) {
  return api([&] { out(size) = find_symbol(symbol).size; });
}
}
