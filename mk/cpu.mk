GENERATE_TARGETS += generate-kernels

.PHONY: generate-kernels

KERNELS := ../../internal/backend/cpu/kernel

generate-kernels:
	cd tools/kernelgen && go run ./avx2 -out $(KERNELS)/avx2_amd64.s
