#include "runtime/registry.h"

#include "base/stats.h"
#include "ptx/fatbin.h"
#include "runtime/contexts.h"
#include "runtime/streams.h"

namespace gpusim {
namespace {

// The handle given to the program points at one of these.
struct Binary {
  const void* wrapper;
  std::shared_ptr<Module> module;
  std::optional<ResourceTable> resources;
};

struct Kernel {
  void** binary;
  std::string symbol;
  PerDevice<std::shared_ptr<const Program>> programs;
  PerDevice<LoadedKernel> loaded;
};

struct Variable {
  void** binary;
  std::string symbol;
};

struct Registry {
  // The host stub's address doubles as the cudaKernel_t.
  std::unordered_map<const void*, Kernel> kernels;
  std::unordered_map<const void*, Variable> variables;
};

Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

// Calls use(module), reading the PTX if this is its first use.
template <class Use>
auto with_module(void** handle, const std::string& symbol, Use use) {
  Binary& binary = *reinterpret_cast<Binary*>(handle);
  try {
    if (!binary.module) binary.module = std::make_shared<Module>(read_ptx(binary.wrapper, symbol));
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

Kernel& find_kernel(const void* function) {
  const auto it = registry().kernels.find(function);
  require(it != registry().kernels.end(), cudaErrorInvalidDeviceFunction);
  return it->second;
}

// What ptxas recorded, or null if there is no machine code for the simulated device.
const KernelResources* compiled_resources(const Kernel& kernel) {
  Binary& binary = *reinterpret_cast<Binary*>(kernel.binary);
  if (!binary.resources) binary.resources = read_resources(binary.wrapper);
  const auto it = binary.resources->find(kernel.symbol);
  return it == binary.resources->end() ? nullptr : &it->second;
}

}  // namespace

const std::string& kernel_symbol(const void* function) { return find_kernel(function).symbol; }

std::shared_ptr<const Program> kernel_program(const void* function) {
  Kernel& kernel = find_kernel(function);
  const int device = this_thread().device;
  if (!kernel.programs[device]) {
    const KernelResources* compiled = compiled_resources(kernel);
    kernel.programs[device] = with_module(kernel.binary, kernel.symbol, [&](auto& module) {
      return link(module, kernel.symbol, device, compiled != nullptr ? compiled->registers : 0);
    });
  }
  return kernel.programs[device];
}

LoadedKernel& load_kernel(const void* function) {
  Kernel& kernel = find_kernel(function);
  const int device = this_thread().device;
  const u64 generation = primary_context(device).generation;
  LoadedKernel& loaded = kernel.loaded[device];
  if (loaded.context_generation == generation) return loaded;
  if (!config().eager_loading) {
    const std::string name = demangle(kernel.symbol);
    wait_for_device(device, "loading " + name);
    if (loaded.context_generation == generation) return loaded;  // Another thread was faster.
    StatsLine("kernel_load", engine().region, device).text("name", name);
  }
  const KernelResources* compiled = compiled_resources(kernel);
  const KernelResources resources =
      compiled != nullptr ? *compiled : kernel_program(function)->resources();
  loaded = {.context_generation = generation,
            .resources = resources,
            .ptx_architecture =
                ptx_architecture(reinterpret_cast<Binary*>(kernel.binary)->wrapper, kernel.symbol),
            .max_dynamic_shared_bytes =
                kSharedDefault - std::min(kSharedDefault, resources.shared_bytes)};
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
    kernel_symbol(stub);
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
