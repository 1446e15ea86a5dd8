package output

// Source is what computed some tokens. It does not change once a delta points to it.
type Source struct {
	SystemFingerprint string
	// WeightVersion is empty for weights that were never updated.
	WeightVersion string
}

// VersionRange says that a choice's tokens from Start up to End, exclusive, came from one
// version of the weights.
type VersionRange struct {
	Version    string
	Start, End int
}

// Versions covers a choice's tokens without a gap. Neighbours differ in their version.
type Versions []VersionRange

// Add appends so many tokens from a source, which may be nil.
func (v Versions) Add(source *Source, tokens int) Versions {
	if tokens == 0 {
		return v
	}
	var next VersionRange
	if source != nil {
		next.Version = source.WeightVersion
	}
	if len(v) > 0 {
		last := &v[len(v)-1]
		if last.Version == next.Version {
			last.End += tokens
			return v
		}
		next.Start = last.End
	}
	next.End = next.Start + tokens
	return append(v, next)
}

// Updated reports whether any token came from weights that an update gave.
func (v Versions) Updated() bool { return len(v) > 1 || len(v) == 1 && v[0].Version != "" }
