#!/usr/bin/env bash
# Runs the tests in files with the build tag "integration", without repeating those of
# `make test`. Arguments go to `go test`.
set -euo pipefail
cd "$(dirname "$0")/.."

tagged() { grep -lE '^//go:build (.*[ (])?integration' --include='*_test.go' "$@"; }

status=0
for package in $(tagged -r . | xargs -n 1 dirname | sort -u); do
  tests=$(tagged "$package"/*_test.go | xargs sed -nE 's/^func (Test[A-Za-z0-9_]*)\(t .*/\1/p' | paste -sd '|' -)
  go test -tags integration -timeout 30m -run "^($tests)\$" "$@" "$package" || status=1
done
exit $status
