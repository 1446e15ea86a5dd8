CI_TARGETS += test-cuda
RACE_PACKAGES += internal/backend/nvml

GPU_CHECK := dist/gpu-check
GPU_CHECK_MAX_BYTES := 30000000
# These packages find the repository's files by their own paths. Trimmed, those start with the module's path, relative to
# where the checks run. A plain -trimpath would do that too, but would compile every dependency again.
GPU_CHECK_TRIM = $(foreach package,e2e/harness internal/model/modeltest,'-gcflags=./$(package)=-trimpath "$(CURDIR)=>$(shell go list -m)"')
GPU_CHECK_FILES = $(GPU_CHECK_MODELS) $(wildcard tools/checkpoints/*.py tools/gpubaseline/*.py)
# Of the quantized checkpoints, there is room only for those that the checks name.
TEST_MODELS := internal/model/modeltest/testdata
GPU_CHECK_MODELS = $(filter-out %/quantized,$(wildcard $(TEST_MODELS)/*)) \
	$(addprefix $(TEST_MODELS)/,$(sort $(shell grep -ho 'quantized/[a-z0-9-]*' e2e/cuda/*.go)))
GPU_CHECK_ROOT = $(GPU_CHECK)/$(shell go list -m)
# test-cuda runs these from the unpacked archive, so it need not run them again by themselves.
GPU_CHECK_TESTS = $(shell grep -l '^//go:build.*gpucheck' e2e/cuda/*.go | xargs grep -ho '^func Test\w*' | cut -c 6- | paste -sd '|')

.PHONY: test-cuda kernel-report gpu-check

test-cuda: ## Compile the CUDA kernels with NVRTC, and serve models on an emulated GPU
	go vet -tags gpucheck ./e2e/cuda
	go test -tags cudatest -timeout 30m -skip '^($(GPU_CHECK_TESTS))$$' ./internal/backend/cuda/... ./e2e/cuda

kernel-report: ## Count what the CUDA kernels' machine code does, beside the last release's (needs no GPU)
	go run ./internal/backend/cuda/kernelreport

gpu-check: ## Build dist/gpu-check.tar.gz, which tests and benchmarks a GPU host that has no Go
	rm -rf $(GPU_CHECK) $(GPU_CHECK).tar.gz
	mkdir -p $(GPU_CHECK_ROOT)
	go build -ldflags='-s -w' -o $(GPU_CHECK)/ ./cmd/baton ./e2e/cuda/runner
	go test -c $(GPU_CHECK_TRIM) -ldflags='-s -w' -tags gpucheck -o $(GPU_CHECK)/checks ./e2e/cuda
	cp -r --parents $(GPU_CHECK_FILES) $(GPU_CHECK_ROOT)/
	cp e2e/cuda/run.sh $(GPU_CHECK)/
	tar -C $(dir $(GPU_CHECK)) -czf $(GPU_CHECK).tar.gz $(notdir $(GPU_CHECK))
	@bytes=$$(wc -c <$(GPU_CHECK).tar.gz); [ "$$bytes" -lt $(GPU_CHECK_MAX_BYTES) ] || \
		{ rm $(GPU_CHECK).tar.gz; echo "The archive has $$bytes bytes, and must stay under $(GPU_CHECK_MAX_BYTES)." >&2; exit 1; }
