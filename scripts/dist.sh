#!/usr/bin/env bash
# Builds release archives and their checksums: dist.sh VERSION FOLDER OS/ARCH...
# NVML needs cgo, so each Linux archive needs a C compiler for its architecture.
set -euo pipefail
version=$1 out=$2
shift 2
mkdir -p "$out"
out=$(cd "$out" && pwd)
cd "$(dirname "$0")/.."

compiler() {
  local variable=CC_${1/\//_}
  if [ -n "${!variable:-}" ]; then
    echo "${!variable}"
  elif [ "$1" = "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" ]; then
    go env CC
  elif [ "$1" = linux/arm64 ]; then
    echo aarch64-linux-gnu-gcc
  else
    echo x86_64-linux-gnu-gcc
  fi
}

for platform; do
  [[ $platform = linux/* ]] || continue
  cc=$(compiler "$platform")
  command -v "${cc%% *}" >/dev/null || {
    echo "$platform needs $cc. Install it, name another in CC_${platform/\//_}, or leave it out of PLATFORMS." >&2
    exit 1
  }
done

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
for shell in bash zsh fish; do
  go run ./cmd/baton completion $shell >"$stage/baton.$shell"
done

# The tar of macOS spells the owner otherwise, and would add files of extended attributes.
owner=(--owner=0 --group=0)
[[ $(tar --version) != bsdtar* ]] || owner=(--uid=0 --gid=0 --no-xattrs)
export COPYFILE_DISABLE=1

archives=()
for platform; do
  name=baton_${version}_${platform/\//_}
  cgo=(CGO_ENABLED=0)
  [[ $platform != linux/* ]] || cgo=(CGO_ENABLED=1 "CC=$(compiler "$platform")")
  mkdir -p "$stage/$name/completions"
  env GOOS="${platform%/*}" GOARCH="${platform#*/}" "${cgo[@]}" go build -o "$stage/$name/baton" \
    -ldflags "-s -w -X github.com/baton-serving/baton/internal/cluster/version.release=$version" ./cmd/baton
  cp -R README.md LICENSE docs "$stage/$name"
  cp "$stage"/baton.* "$stage/$name/completions"
  tar -C "$stage" "${owner[@]}" --numeric-owner -czf "$out/$name.tar.gz" "$name"
  archives+=("$name.tar.gz")
done

cd "$out"
sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
"${sum[@]}" "${archives[@]}" | tee "baton_${version}_SHA256SUMS"
