#!/usr/bin/env bash
# Assembles a stand-in for each image that would be pulled, under that image's own name:
# standins.sh GOROOT GOMODCACHE GOCACHE TEST_BINARY
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

named() { sed -nE "s/^ARG $1=//p; s/.*\\$\\{$1:-(.*)\\}/\\1/p" deploy/docker/Dockerfile compose.yaml; }

# import FOLDER VARIABLE INSTRUCTION...
import() {
  local folder=$1 name changes=()
  name=$(named "$2")
  shift 2
  for instruction; do changes+=(--change "$instruction"); done
  tar -C "$work/$folder" -c . | docker import "${changes[@]}" - "$name"
}

# Debian: BusyBox, and this machine's C library.
root=$work/debian
libraries=$(dirname "$(gcc -print-file-name=libc.so.6 | xargs realpath)")
loader=$(ldd /bin/sh | awk '$1 ~ /^\// {print $1}')
mkdir -p "$root"/{bin,etc,tmp,"$libraries","$(dirname "$loader")"}
chmod 1777 "$root/tmp"
cp "$(command -v busybox)" "$root/bin"
for applet in sh cat grep id ls rm sleep wget httpd; do ln -s busybox "$root/bin/$applet"; done
cp -L "$libraries"/lib{c.so.6,m.so.6,dl.so.2,pthread.so.0,resolv.so.2} "$root$libraries"
cp -L "$loader" "$root$loader"
path='ENV PATH=/usr/local/bin:/bin'
import debian CPU_IMAGE "$path"

# CUDA: empty libraries with the right names, and the real image's demands on the driver.
cp -a "$root" "$work/cuda"
cp /sbin/ldconfig "$work/cuda/bin"
tar -C "$work/cuda" -c . | docker import --change "$path" - cuda-base # NVIDIA's image without them
for library in libnvrtc.so.12 libcublasLt.so.12; do
  gcc -shared -Wl,-soname,$library -o "$work/cuda$libraries/$library" -x c /dev/null
done
/sbin/ldconfig -r "$work/cuda" 2>/dev/null
mkdir -p "$work/cuda/usr/local/cuda/compat"
import cuda CUDA_IMAGE "$path" 'ENV NVIDIA_REQUIRE_CUDA=cuda>=12.9 LD_LIBRARY_PATH=/usr/local/cuda/lib64'

# Go: nothing of its own. The test's container runtime mounts HOST_FOLDERS.
mkdir -p "$work"/go/{etc/ssl/certs,tmp}
for folder in bin lib lib64; do ln -s usr/$folder "$work/go/$folder"; done
touch "$work/go/etc/ssl/certs/ca-certificates.crt"
import go GO_IMAGE "ENV PATH=$1/bin:/usr/bin GOMODCACHE=$2 GOCACHE=$3 GOPROXY=off GOTOOLCHAIN=local" \
  "ENV HOST_FOLDERS=/usr:ro,/etc/alternatives:ro,$1:ro,$2:rw,$3:rw"

# vLLM and SGLang: the test binary under their names, with this machine's shell and Python.
mkdir -p "$work"/engine/{engine,tmp}
chmod 1777 "$work/engine/tmp"
for folder in bin lib lib64; do ln -s usr/$folder "$work/engine/$folder"; done
for kind in vllm sglang; do ln -s "$4" "$work/engine/engine/$kind"; done
tar -C "$work/engine" -c . | docker import --change 'ENV PATH=/engine:/usr/bin' --change "ENV HOST_FOLDERS=/usr:ro,$4:ro" - stand-in/engine:test

# Prometheus: the real program, with the real image's user and folders.
cp -a "$root" "$work/prometheus"
cp "$(command -v prometheus)" "$work/prometheus/bin"
install -d -o 65534 "$work/prometheus/prometheus"
import prometheus PROMETHEUS_IMAGE "$path" 'USER 65534' 'WORKDIR /prometheus' 'ENTRYPOINT ["/bin/prometheus"]'

# Grafana: a web server that answers the health check and the scrape.
cp -a "$root" "$work/grafana"
mkdir -p "$work/grafana/www/api"
echo '{}' >"$work/grafana/www/api/health"
echo 'grafana_stand_in 1' >"$work/grafana/www/metrics"
import grafana GRAFANA_IMAGE "$path" 'USER 472' 'ENTRYPOINT ["sh", "-c", "trap exit TERM; httpd -f -p 3000 -h /www & wait"]'
