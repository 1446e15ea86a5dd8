# The CPU backend: generated kernels, their arm64 tests, and the engine benchmark.

CI_TARGETS += test-avx2 test-arm64
BENCH_TARGETS += bench-cpu bench-cpu-packed bench-cpu-families
GENERATE_TARGETS += generate-kernels

# The source tree of llama.cpp, and its programs compiled for this machine.
# Without them bench-cpu measures Baton and the ceilings alone.
LLAMA_CPP ?=
LLAMA_BIN ?= $(if $(LLAMA_CPP),$(LLAMA_CPP)/build/bin)
# The folder of ik_llama.cpp's llama-bench, for the int8 rows.
IK_BIN ?=
CPU_BENCH_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
GGUF_DIR ?= bin/gguf/$(notdir $(CPU_BENCH_MODEL))
CPU_BENCH_FLAGS ?=
QEMU_ARM64 ?= qemu-aarch64

.PHONY: generate-kernels test-avx2 test-arm64 bench-cpu bench-cpu-packed bench-cpu-families

KERNELS := ../../internal/backend/cpu/kernel

generate-kernels:
	cd tools/kernelgen && go run ./amd64 -out $(KERNELS)/avx2_amd64.s && go run ./amd64 -avx512 -out $(KERNELS)/avx512_amd64.s
	cd tools/kernelgen && go run ./neon -out $(KERNELS)/neon_arm64.s

test-avx2: ## Test the CPU backend as on a processor without AVX-512
	GODEBUG=cpu.avx512f=off go test -short ./internal/backend/cpu

test-arm64: ## Test the NEON kernels under qemu-user
	GOARCH=arm64 CGO_ENABLED=0 go vet ./internal/backend/cpu/...
	GOARCH=arm64 CGO_ENABLED=0 go test -short -exec $(QEMU_ARM64) ./internal/backend/cpu/...

$(GGUF_DIR)/%.gguf: | build
	mkdir -p $(@D)
	python3 $(LLAMA_CPP)/convert_hf_to_gguf.py "$$(bin/baton pull $(CPU_BENCH_MODEL))" --outtype $* --outfile $@.partial
	mv $@.partial $@

bench-cpu: build $(if $(LLAMA_BIN),$(patsubst %,$(GGUF_DIR)/%.gguf,bf16 f16 q8_0)) ## Measure the CPU engine beside llama.cpp (LLAMA_CPP=its folder)
	go run ./tools/cpubench --model "$$(bin/baton pull $(CPU_BENCH_MODEL))" --baton bin/baton \
		--llama-bin '$(LLAMA_BIN)' --ik-bin '$(IK_BIN)' --gguf $(GGUF_DIR) $(CPU_BENCH_FLAGS)

PACKED_BENCH = go run ./tools/cpubench packed --model tools/cpubench/llama-3.2-1b $(CPU_BENCH_FLAGS)

# llama.cpp is compiled for the whole machine, so it takes no part in the run without AVX-512.
bench-cpu-packed: PACKED_GGUF_DIR ?= bin/gguf/llama-3.2-1b
bench-cpu-packed: ## Measure FP8, INT4, two ranks and FP8 KV beside 16-bit weights and llama.cpp (needs 10 GB of memory)
	$(PACKED_BENCH) --llama-bin '$(LLAMA_BIN)' --gguf $(PACKED_GGUF_DIR)
	if grep -qs avx512 /proc/cpuinfo; then GODEBUG=cpu.avx512f=off $(PACKED_BENCH); fi

# Each shape is a folder of tools/cpubench. Its random weights and their GGUF files share a folder here.
SHAPES := hybrid mixture
SHAPE_DIR ?= bin/shapes

$(SHAPE_DIR)/%/model.safetensors: tools/cpubench/%/config.json | build
	python3 -B tools/checkpoints/shape.py $(<D) "$$(bin/baton pull $(CPU_BENCH_MODEL))" $(@D)

define shape_gguf
$(SHAPE_DIR)/$1/%.gguf: $(SHAPE_DIR)/$1/model.safetensors
	python3 $(LLAMA_CPP)/convert_hf_to_gguf.py $$(@D) $2 --outtype $$* --outfile $$@.partial
	mv $$@.partial $$@
endef
$(eval $(call shape_gguf,hybrid,--no-mtp))
$(eval $(call shape_gguf,mixture))

SHAPE_FILES = $(foreach file,model.safetensors $(if $(LLAMA_BIN),bf16.gguf f16.gguf),$(SHAPES:%=$(SHAPE_DIR)/%/$(file)))

bench-cpu-families: $(SHAPE_FILES) ## Measure a hybrid and a mixture of about 1B parameters beside llama.cpp (needs 13 GB of disk)
	for shape in $(SHAPES); do \
		echo "$$shape:"; \
		go run ./tools/cpubench --model $(SHAPE_DIR)/$$shape --gguf $(SHAPE_DIR)/$$shape --llama-bin '$(LLAMA_BIN)' \
			--only '^(Prefill of 1,024 tokens|Decode, one stream)$$' $(CPU_BENCH_FLAGS); \
	done
