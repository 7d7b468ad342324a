# Builds the self-tests as an application would be built, against NVIDIA's own libraries. `run` runs
# it in the folder `tests` of the simulator's build.
CUDA ?= /usr/local/cuda
SOURCE = ../source/tests
CCACHE := $(shell command -v ccache)
NVCC = $(CUDA)/bin/nvcc -std=c++20 --extended-lambda -O3 -lineinfo -arch=$(ARCHITECTURE)
ARCHITECTURE = sm_90
# With an RPATH to the real runtime, the tests show that the simulator takes its place regardless.
LINK = $(CUDA)/bin/nvcc -arch=sm_90 -Xlinker --disable-new-dtags,-rpath,$(CUDA)/lib64
INPUTS = $(wildcard $(SOURCE)/*.h) ../settings

%.o: $(SOURCE)/%.cu $(INPUTS)
	$(CCACHE) $(NVCC) -c $< -o $@

%.o: $(SOURCE)/%.cpp $(INPUTS)
	$(CCACHE) $(CXX) -std=c++20 -Wall -Wextra -isystem $(CUDA)/include $(NCCL_FLAGS) -c $< -o $@

# This variant also has no machine code, so the simulator has only the PTX to go by.
%-per-thread.o: ARCHITECTURE = compute_90
%-per-thread.o: $(SOURCE)/%.cu $(INPUTS)
	$(CCACHE) $(NVCC) --default-stream per-thread -c $< -o $@

%-library.o: $(SOURCE)/%.cu $(INPUTS)
	$(CCACHE) $(NVCC) -Xcompiler -fPIC -compress-mode=speed -c $< -o $@

cublas: LIBRARIES = -lcublas
nccl: LIBRARIES = $(if $(NCCL_HOME),-L$(NCCL_HOME)/lib) -l:libnccl.so.2
nccl.o: NCCL_FLAGS = $(if $(NCCL_HOME),-isystem $(NCCL_HOME)/include)

%: %.o
	$(LINK) -cudart shared $< $(LIBRARIES) -o $@

%-static: %.o
	$(LINK) -cudart static $< -o $@

%.so: %-library.o
	$(LINK) -cudart shared -shared $< -o $@

.SECONDARY:
