// Kernel launches, function attributes and occupancy.
#include "runtime/launch.h"

#include <array>
#include <cstring>

#include "exec/grid.h"
#include "runtime/registry.h"
#include "runtime/streams.h"

using namespace gpusim;

namespace {

// Not a vector: static destructors may launch kernels after thread-local ones have run.
thread_local std::array<cudaLaunchConfig_t, 8> pushed_configurations;
thread_local size_t pushed_count;

u32 max_threads(const KernelResources& kernel) {
  u32 threads = kernel.max_threads;
  while (threads > 32 && occupancy(kernel, threads, 0) == 0) threads = (threads - 1) / 32 * 32;
  return threads;
}

void check_limits(const Launch& launch, const LoadedKernel& kernel, size_t shared_bytes) {
  const Program& program = *launch.program;
  const dim3 g = launch.grid;
  const dim3 b = launch.block;
  const auto check = [&](bool ok, cudaError_t code, const char* what, u64 limit = 0) {
    if (ok) return;
    fail(code, format("invalid launch <<<(%u,%u,%u), (%u,%u,%u), %lu>>> of ", g.x, g.y, g.z, b.x,
                      b.y, b.z, shared_bytes) +
                   program.name + ": " + format(what, limit));
  };
  check(g.x != 0 && g.y != 0 && g.z != 0 && b.x != 0 && b.y != 0 && b.z != 0,
        cudaErrorInvalidConfiguration, "an empty grid or block");
  check(g.x <= INT32_MAX && g.y <= 65535 && g.z <= 65535, cudaErrorInvalidConfiguration,
        "the grid is too large");
  check(b.x <= 1024 && b.y <= 1024 && b.z <= 64 && launch.threads() <= kMaxThreadsPerBlock,
        cudaErrorInvalidConfiguration, "the block is too large");
  check(launch.threads() <= program.max_threads, cudaErrorInvalidValue,
        "its launch bounds allow %lu threads", program.max_threads);
  check(launch.threads() <= max_threads(kernel.resources), cudaErrorLaunchOutOfResources,
        "its register use allows %lu threads", max_threads(kernel.resources));
  check(shared_bytes <= kernel.max_dynamic_shared_bytes, cudaErrorInvalidValue,
        "dynamic shared memory above %lu bytes needs cudaFuncAttributeMaxDynamicSharedMemorySize",
        kernel.max_dynamic_shared_bytes);
  const u64 resident =
      static_cast<u64>(config().sms) * occupancy(kernel.resources, launch.threads(), shared_bytes);
  check(!launch.cooperative || launch.blocks() <= resident, cudaErrorCooperativeLaunchTooLarge,
        "only %lu blocks can be resident", resident);
}

// One execution of a launch.
class Run {
 public:
  Run(Launch launch, u64 seed) : launch_(std::move(launch)), grid_(launch_, seed) {
    if (!launch_.cooperative) return;
    const Allocation* workspace = memory().allocate(MemoryKind::kPinned, launch_.device, 8);
    launch_.grid_workspace = workspace->begin;
    std::memset(workspace->host(workspace->begin), 0, workspace->size);
  }
  ~Run() { memory().release(launch_.grid_workspace); }

  Step step(Task& task) try {
    const Grid::State state = grid_.advance();
    if (state == Grid::State::kRunning) return Step::kRunning;
    if (state == Grid::State::kSpinning) {
      if (spins_++ % 64 == 0) task.status = grid_.describe_warps();
      return Step::kWaiting;
    }
    StatsLine line("kernel", task.region, launch_.device);
    const dim3 g = launch_.grid;
    const dim3 b = launch_.block;
    line.text("name", launch_.program->name)
        .triple("grid", g.x, g.y, g.z)
        .triple("block", b.x, b.y, b.z);
    line.count("shared_bytes", launch_.program->static_shared_bytes + launch_.dynamic_shared_bytes);
    line.count("registers", launch_.program->hardware_registers);
    grid_.counters.write_to(line, launch_.device);
    return Step::kDone;
  } catch (const KernelError& error) {
    throw DeviceError{error.code, error.message};
  }

 private:
  Launch launch_;
  Grid grid_;
  u64 spins_ = 0;
};

cudaError_t launch_kernel(const void* function, const cudaLaunchConfig_t& shape, void** arguments,
                          bool cooperative) {
  return api(
      [&] {
        const LoadedKernel& kernel = load_kernel(function);
        const std::shared_ptr<const Program> decoded = kernel_program(function);
        const Program& program = *decoded;
        Stream& stream = resolve(shape.stream);
        Launch launch{
            decoded, shape.gridDim,        shape.blockDim, static_cast<u32>(shape.dynamicSmemBytes),
            {},      this_thread().device, cooperative};
        check_limits(launch, kernel, shape.dynamicSmemBytes);
        if (stream.device != launch.device)
          fail(cudaErrorInvalidResourceHandle,
               format("launch on a stream of device %d while device %d is current: ", stream.device,
                      launch.device) +
                   program.name);

        launch.parameters.resize(program.parameter_bytes);
        for (size_t i = 0; i < program.parameters.size(); ++i)
          std::memcpy(launch.parameters.data() + program.parameters[i].offset, arguments[i],
                      program.parameters[i].bytes);
        enqueue(stream,
                {program.name, cudaGraphNodeTypeKernel,
                 [launch = std::move(launch), run = std::shared_ptr<Run>()](Task& task) mutable {
                   if (!run)
                     run = std::make_shared<Run>(std::move(launch),
                                                 Random(config().seed).next() + task.sequence);
                   return run->step(task);
                 }});
      },
      "a kernel launch");
}

}  // namespace

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  if (pushed_count == std::size(pushed_configurations))
    fatal("kernel launches are nested too deeply");
  pushed_configurations[pushed_count++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (pushed_count == 0) return this_thread().last_error = cudaErrorMissingConfiguration;
  const cudaLaunchConfig_t shape = pushed_configurations[--pushed_count];
  *grid = shape.gridDim;
  *block = shape.blockDim;
  *shared_bytes = shape.dynamicSmemBytes;
  *static_cast<cudaStream_t*>(stream) = shape.stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return launch_kernel(kernel, {grid, block, shared_bytes, stream}, arguments, false);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return launch_kernel(function, {grid, block, shared_bytes, stream}, arguments, false);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return launch_kernel(function, {grid, block, shared_bytes, stream}, arguments, true);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* shape, const void* function,
                                void** arguments) {
  bool cooperative = false;
  const cudaError_t error = api([&] {
    for (unsigned i = 0; i < out(shape).numAttrs; ++i) {
      const cudaLaunchAttribute& attribute = shape->attrs[i];
      const auto& cluster = attribute.val.clusterDim;
      if (attribute.id == cudaLaunchAttributeCooperative) cooperative = attribute.val.cooperative;
      if (attribute.id == cudaLaunchAttributeProgrammaticEvent ||
          attribute.id == cudaLaunchAttributeLaunchCompletionEvent ||
          (attribute.id == cudaLaunchAttributeClusterDimension &&
           cluster.x * cluster.y * cluster.z > 1))
        fail(cudaErrorNotSupported, "thread block clusters and launch events are not simulated");
    }
  });
  return error != cudaSuccess ? error : launch_kernel(function, *shape, arguments, cooperative);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return api([&] {
    const LoadedKernel& kernel = load_kernel(function);
    const KernelResources& resources = kernel.resources;
    out(attributes) = {
        .sharedSizeBytes = resources.shared_bytes,
        .localSizeBytes = resources.local_bytes,
        .maxThreadsPerBlock = static_cast<int>(max_threads(kernel.resources)),
        .numRegs = resources.registers != 0 ? static_cast<int>(resources.registers) : 32,
        .ptxVersion = kernel.ptx_architecture,
        .binaryVersion = kArchitecture,
        .maxDynamicSharedSizeBytes = static_cast<int>(kernel.max_dynamic_shared_bytes),
        .preferredShmemCarveout = -1};
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return api([&] {
    LoadedKernel& kernel = load_kernel(function);
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    require(value >= 0 && kernel.resources.shared_bytes + value <= kSharedOptIn);
    kernel.max_dynamic_shared_bytes = value;
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* function, cudaFuncCache) {
  return api([&] { kernel_symbol(function); });
}

cudaError_t cudaFuncGetName(const char** name, const void* function) {
  return api([&] { out(name) = kernel_symbol(function).c_str(); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return api([&] {
    const LoadedKernel& kernel = load_kernel(function);
    require(threads > 0);
    out(blocks) = shared_bytes > kernel.max_dynamic_shared_bytes
                      ? 0
                      : static_cast<int>(occupancy(kernel.resources, threads, shared_bytes));
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads,
                                                                shared_bytes, 0);
}
