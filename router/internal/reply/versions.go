package reply

import (
	"cmp"

	"github.com/baton-serving/baton/router/internal/output"
)

// VersionName is what clients call a version of the weights. The name of those that were
// never updated is SGLang's.
func VersionName(version string) string { return cmp.Or(version, "default") }

// versions writes the version that a choice has reached, and which tokens came from which.
func (w *Writer) versions(source *output.Source, versions output.Versions) {
	var last string
	if len(versions) > 0 {
		last = versions[len(versions)-1].Version
	} else if source != nil {
		last = source.WeightVersion
	}
	w.text(`,"weight_version":`, []byte(VersionName(last)))
	w.raw(`,"weight_versions":[`)
	for i := range w.each(len(versions)) {
		w.text(`{"version":`, []byte(VersionName(versions[i].Version)))
		w.number(`,"start":`, versions[i].Start)
		w.number(`,"end":`, versions[i].End)
		w.raw("}")
	}
	w.raw("]")
}

func (w *Writer) fingerprint(source *output.Source) {
	if source != nil {
		w.text(`,"system_fingerprint":`, []byte(source.SystemFingerprint))
	}
}
