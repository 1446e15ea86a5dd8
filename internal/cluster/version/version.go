// Package version names the running build.
package version

import "runtime/debug"

// release is set by the linker (-X) where the build has no Git history to read.
var release string

// String returns the release, or else the pseudo-version of the commit that was built.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
