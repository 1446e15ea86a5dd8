package reply

import (
	"cmp"

	"github.com/baton-serving/baton/router/internal/output"
)

// VersionName is what clients call a version of the weights. The name of those that were
// never updated is SGLang's.
func VersionName(version string) string { return cmp.Or(version, "default") }

// appendVersions writes the version that a choice has reached, and which tokens came from which.
func appendVersions(dst []byte, source *output.Source, versions output.Versions) []byte {
	var last string
	if len(versions) > 0 {
		last = versions[len(versions)-1].Version
	} else if source != nil {
		last = source.WeightVersion
	}
	dst = appendString(append(dst, `,"weight_version":`...), []byte(VersionName(last)))
	dst = append(dst, `,"weight_versions":[`...)
	for _, part := range versions {
		dst = appendString(append(comma(dst), `{"version":`...), []byte(VersionName(part.Version)))
		dst = append(appendField(appendField(dst, `,"start":`, part.Start), `,"end":`, part.End), '}')
	}
	return append(dst, ']')
}

func appendFingerprint(dst []byte, source *output.Source) []byte {
	if source == nil {
		return dst
	}
	return appendString(append(dst, `,"system_fingerprint":`...), []byte(source.SystemFingerprint))
}
