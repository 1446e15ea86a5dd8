// Package compat compares the working tree with the last release, which it builds from Git's
// history. `make check-compat` runs its tests, and docs/contributing.md explains them.
package compat
