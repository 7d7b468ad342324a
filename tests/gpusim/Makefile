# Run by the `gpusim` launcher, in the build folder, where `source` is a link to this one.
CUDA ?= /usr/local/cuda
CCACHE := $(shell command -v ccache)
CXXFLAGS = -std=c++20 -fPIC -Wall -Wextra -Wno-missing-field-initializers -Isource/src -Isource/libs -Iobj \
  -isystem $(CUDA)/include -MMD -MP
# The libraries are preloaded into arbitrary programs, so they bring their own, hidden, C++ runtime.
LDFLAGS = -shared -pthread -static-libstdc++ -static-libgcc -Wl,-z,nodelete,-z,defs,-Bsymbolic-functions,-soname,$(@F)
FAST = -O3 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-semantic-interposition

OBJECTS = $(patsubst source/src/%.cpp,obj/%.o,$(wildcard source/src/*/*.cpp))
LIBRARIES = lib/libcudart.so.13 lib/libcuda.so.1 lib/libcublas.so.13 lib/libcublasLt.so.13

# NCCL is not part of the toolkit, and its stand-in needs its header.
NCCL_HEADER = $(firstword $(wildcard $(NCCL_HOME)/include/nccl.h $(CUDA)/include/nccl.h /usr/include/nccl.h))
LIBRARIES += $(if $(NCCL_HEADER),lib/libnccl.so.2)
obj/libs/nccl.o: CXXFLAGS += $(if $(NCCL_HOME),-isystem $(NCCL_HOME)/include)

all: $(LIBRARIES)

OPTIMIZE = -O1
obj/ops/%.o obj/exec/warp.o obj/base/basics.o: OPTIMIZE = $(FAST)
obj/runtime/%.o: OPTIMIZE = -Og

obj/%.o: source/src/%.cpp settings | obj/error_names.inc obj/runtime_functions.inc
	@mkdir -p $(@D)
	$(CCACHE) $(CXX) $(CXXFLAGS) $(OPTIMIZE) -c $< -o $@

obj/libs/%.o: source/libs/%.cpp settings
	@mkdir -p $(@D)
	$(CCACHE) $(CXX) $(CXXFLAGS) $(FAST) -c $< -o $@

obj/error_names.inc: settings | obj
	sed -nE 's/^ *(cudaSuccess|cudaError[A-Za-z0-9]*) *=.*/case \1: return "\1";/p' $(CUDA)/include/driver_types.h > $@

obj/runtime_functions.inc: settings | obj
	nm -D --defined-only $(firstword $(wildcard $(CUDA)/lib*/libcudart.so.13)) | sed -nE 's/.* T (_*cuda[A-Za-z0-9_]*).*/GPUSIM_FUNCTION(\1)/p' > $@

# $(call link,SYMBOL VERSION,EXPORTED PATTERNS)
define link
echo '$(1) { global: $(2); local: *; };' > obj/$(@F).map
$(CXX) $(LDFLAGS) -Wl,--version-script,obj/$(@F).map,-rpath,'$$ORIGIN' $^ -ldl -o $@
endef

lib/libcudart.so.13: $(OBJECTS) | lib
	$(call link,libcudart.so.13,cuda*; __cuda*; gpusim_*)

lib/libcublas.so.13: obj/libs/cublas.o lib/libcudart.so.13
	$(call link,libcublas.so.13,cublas*)

lib/libcublasLt.so.13: obj/libs/cublas_lt.o lib/libcublas.so.13 lib/libcudart.so.13
	$(call link,libcublasLt.so.13,cublasLt*)

lib/libnccl.so.2: obj/libs/nccl.o lib/libcudart.so.13
	$(call link,,nccl*; pnccl*)

lib/libcuda.so.1: obj/no_driver.o | lib
	$(call link,,cu*)

obj lib:
	mkdir -p $@

-include $(wildcard obj/*.d obj/*/*.d)
