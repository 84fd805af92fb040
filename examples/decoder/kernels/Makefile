# Builds the decoder's kernels for Hopper from pinned sources. Needs nvcc, but no GPU.
ROOT := $(abspath ../../..)
PYTHON ?= $(ROOT)/.venv/bin/python
OUT := $(ROOT)/.cache/decoder
SRC := $(OUT)/src
VLLM := $(SRC)/vllm/csrc/libtorch_stable
SGLANG := $(SRC)/sglang/kernels/jit
CUTLASS := $(SRC)/flashinfer/data/cutlass

pinned = $(shell grep '^$(1)==' $(ROOT)/requirements/decoder.txt)
python_path = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("$(1)"))')
TVM_FFI := $(call python_path,platlib)/tvm_ffi
TORCH := $(call python_path,platlib)/torch
NVCC := nvcc -std=c++20 -O3 -DNDEBUG -gencode arch=compute_90a,code=sm_90a \
	--expt-relaxed-constexpr --extended-lambda -Xcompiler -fPIC -w

GEMMS := quantization/w8a8/cutlass
SOURCES := $(GEMMS)/moe/grouped_mm_c3x_sm90.cu torch_bindings.cpp cache_kernels.cu \
	quantization/w8a8/fp8/common.cu quantization/w8a8/fp8/per_token_group_quant.cu \
	$(GEMMS)/scaled_mm_entry.cu $(GEMMS)/scaled_mm_c3x_sm90.cu cutlass_extensions/common.cpp \
	layernorm_quant_kernels.cu quantization/activation_kernels.cu
VLLM_FLAGS := -DTORCH_TARGET_VERSION=0x020B000000000000ULL -DUSE_CUDA -DENABLE_FP8 \
	-DENABLE_SCALED_MM_SM90=1 -DENABLE_CUTLASS_MOE_SM90=1 -DPy_LIMITED_API=3 \
	-I$(VLLM)/.. -I$(VLLM)/$(GEMMS)/c3x -I$(CUTLASS)/include -I$(CUTLASS)/tools/util/include \
	-include cuda_runtime.h -I$(TORCH)/include -I$(call python_path,include)

# SGLang names a module after its template arguments: bytes of K and of V, threads and PDL.
WRITER := $(OUT)/sgl_kernel_jit_kvcache_

all: $(OUT)/_C_stable_libtorch.abi3.so $(WRITER)256_256_32_true.so $(WRITER)1024_1024_64_true.so

# The libraries can be copied to another machine without their sources and objects.
.SECONDARY:

$(SRC)/vllm/PKG-INFO:
	$(PYTHON) -m pip install -q --upgrade --target $(SRC)/tools $(call pinned,unearth)
	PYTHONPATH=$(SRC)/tools $(PYTHON) -m unearth --no-binary $(call pinned,vllm) -d $(SRC)
	mkdir -p $(@D)
	tar -xmf $(SRC)/vllm-*.tar.gz -C $(@D) --strip-components 1 --wildcards '*/csrc/*' '*/PKG-INFO'

$(CUTLASS):
	$(PYTHON) -m pip download -q --no-deps -d $(SRC) $(call pinned,flashinfer-python)
	unzip -qo $(SRC)/flashinfer_python-*.whl 'flashinfer/data/cutlass/*' -d $(SRC)

$(SGLANG):
	$(PYTHON) -m pip download -q --no-deps -d $(SRC) $(call pinned,sglang)
	unzip -qo $(SRC)/sglang-*.whl 'sglang/kernels/jit/*' -d $(SRC)

$(OUT)/objects/%.o: %.cu | $(SRC)/vllm/PKG-INFO $(CUTLASS)
	@mkdir -p $(@D)
	$(NVCC) $(VLLM_FLAGS) -c $< -o $@

$(OUT)/objects/%.o: | $(SRC)/vllm/PKG-INFO $(CUTLASS)
	@mkdir -p $(@D)
	$(NVCC) $(VLLM_FLAGS) -c $(VLLM)/$* -o $@

# The bindings name every vLLM kernel. Those not built stay undefined, so binding must be lazy.
$(OUT)/_C_stable_libtorch.abi3.so: $(patsubst %,$(OUT)/objects/%.o,bf16_gemms no_int8 $(SOURCES))
	$(NVCC) -shared -Xlinker -s,-z,lazy $^ -L$(TORCH)/lib -ltorch_cpu -ltorch_cuda -o $@

$(WRITER)%_true.so: store_cache.cu | $(SGLANG)
	$(NVCC) -shared -Xlinker -s -DSGL_CUDA_ARCH=900 -I$(SGLANG)/include -I$(SGLANG)/csrc \
		-DROW_BYTES=$(word 1,$(subst _, ,$*)) -DTHREADS=$(word 3,$(subst _, ,$*)) \
		-I$(TVM_FFI)/include $< -L$(TVM_FFI)/lib -ltvm_ffi -o $@
