package format

import "slices"

// These decide which formats a reader tries. A model that is left to itself may call in any
// format. Under a grammar, only what the grammar has checked is a call.

// readBare reads calls that open the answer and have no marker.
func (r *reader) readBare() bool {
	bare := r.Calls
	if !bare.bare {
		bare = untagged
	}
	start := r.pastSpace(0)
	if r.Enforced {
		opens := slices.ContainsFunc(r.Tools, func(tool Tool) bool { return r.exactly(start, bare.open+bare.call.opening(tool.Name)) })
		return opens && (r.Calls.bare || !r.Structured) && r.readAny([]*Format{bare})
	}
	return r.Calls.bare && r.readAny([]*Format{bare}) || r.readWhole([]*Format{untagged, xlam, fenced, pythonic})
}

// atMarkerAfterSpace reports whether the model's own format opens here.
func (r *reader) atMarkerAfterSpace() bool {
	return slices.ContainsFunc(r.Calls.triggers(), r.at)
}

// readMarked reads the calls that follow a marker, or else goes past it.
func (r *reader) readMarked(found *mark, roles role) {
	formats := found.formats
	if r.Enforced {
		formats = slices.DeleteFunc(slices.Clone(formats), func(f *Format) bool { return f != r.Calls && f != r.Calls.second() })
	}
	switch {
	case r.readAny(formats):
	case r.Structured && !r.sawCall && r.state != inReasoning:
		r.state = inPlainText
	case found.formats[0] == r.Calls && r.state != inReasoning && r.looksLikeCall(found.text):
		r.format = r.Calls
		if !r.accept(r.format.open) && !r.at(r.format.before) {
			r.pos += len(found.text)
		}
		r.spill()
		r.rest()
	default:
		r.pass(found, roles)
	}
}
