# Build from the repository's root, with --target cpu (the default) or --target cuda.
# Nothing here needs BuildKit.

ARG GO_IMAGE=golang:1.26.8-bookworm
ARG CPU_IMAGE=debian:12.12-slim
# NVIDIA's "runtime" images have NVRTC and cuBLAS; the "base" ones do not.
ARG CUDA_IMAGE=nvidia/cuda:12.9.1-runtime-ubuntu24.04

FROM ${GO_IMAGE} AS build
ARG GOPROXY
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
# NVML needs cgo, so both final images need a glibc at least as new as this stage's.
RUN CGO_ENABLED=1 go build -buildvcs=false -o /out/baton \
        -ldflags "-s -w -X github.com/baton-serving/baton/internal/cluster/version.release=${VERSION}" ./cmd/baton
# A new volume takes its owner from the folder that it is mounted on.
RUN mkdir -p /out/data/models /out/data/cache /out/data/secrets /out/data/targets

FROM ${CPU_IMAGE} AS cpu
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build /out/baton /usr/local/bin/
ENV HOME=/data HF_HOME=/data/models XDG_CACHE_HOME=/data/cache
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["baton"]
CMD ["--help"]

FROM ${CUDA_IMAGE} AS cuda
# Baton loads no PTX, so any CUDA 12 driver will do. NVIDIA's image would refuse an older one
# than its own, or put its "compat" driver in that one's place, which fails on GeForce cards.
ENV NVIDIA_REQUIRE_CUDA="cuda>=12.0"
RUN rm -rf /usr/local/cuda/compat /usr/local/cuda-*/compat && ldconfig && \
    for library in libnvrtc libcublasLt; do \
        ldconfig -p | grep -q "$library\.so" || { echo "CUDA_IMAGE lacks $library" >&2; exit 1; }; \
    done
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build /out/baton /usr/local/bin/
ENV HOME=/data HF_HOME=/data/models XDG_CACHE_HOME=/data/cache CUDA_CACHE_PATH=/data/cache/driver
# The container toolkit mounts libcuda for "compute" and NVML for "utility".
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility BATON_DEVICE=cuda
# GKE has no toolkit. It mounts both here, where the linker would not look for NVML.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["baton"]
CMD ["--help"]

FROM cpu
