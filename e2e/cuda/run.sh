#!/usr/bin/env bash
# Checks and benchmarks Baton on this machine's first GPU. With "checks" or "speed", does only that.
set -uo pipefail
cd "$(dirname "$0")" || exit
export E2E_BATON=$PWD/baton
part=${1:-all}
case $part in all | checks | speed) ;; *) echo "usage: $0 [checks|speed]" >&2; exit 2 ;; esac

./baton doctor --device cuda || exit
status=0
if [ "$part" != speed ]; then
  if python3 -c 'import torch, transformers' 2>/dev/null; then
    python3 large.py "$(find . -name testdata)" || status=1
  else
    echo 'python3 has no torch or transformers, so only the bundled checkpoints are compared.'
  fi
  ./checks -test.v -test.timeout 30m || status=1
fi
if [ "$part" != checks ]; then
  ./checks -test.v -test.run '^$' -test.bench . -test.benchtime 1x -test.timeout 60m || status=1
fi
exit $status
