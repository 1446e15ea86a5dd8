// Package layout holds the source tree to the boundaries and the map in docs/architecture.md.
package layout
