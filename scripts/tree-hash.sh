#!/usr/bin/env bash
# Prints a Git tree id for the working tree as it is, leaving the index alone.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
export GIT_INDEX_FILE=$scratch/index
git add --all
git write-tree
