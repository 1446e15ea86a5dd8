package format

import (
	"bytes"
	"slices"
	"strings"
)

// reader takes the calls that follow a trigger. It runs as a coroutine of its Parser, so it
// is written as if the whole text were there.
type reader struct {
	*Parser
	format *Format
	// tool is nil until the present call has been announced.
	tool *Tool
	// json holds the arguments that have not been passed on. They stay while there is a mark.
	json []byte
	// trial reads calls without passing them on, and leaves the mark alone.
	trial bool
	// faulty says that some call was not whole.
	faulty bool
	// longName is the text in which a name was last followed beyond maxGap bytes.
	longName span
}

// readAny reads calls in the first of the formats that fits, and reports whether one did.
func (r *reader) readAny(formats []*Format) bool {
	for _, f := range formats {
		if r.format = f; r.first() {
			r.rest()
			return true
		}
	}
	return false
}

// readWhole is readAny for calls that count only if they are whole, and all that is left of the answer.
func (r *reader) readWhole(formats []*Format) bool {
	start := r.pos
	for i, f := range formats {
		r.format, r.mark, r.trial, r.faulty = f, start, true, false
		fits := r.first() && r.rest() && !r.faulty && r.atEnd()
		r.pos, r.mark, r.trial = start, unmarked, false
		if fits {
			return r.readAny(formats[i : i+1])
		}
	}
	return false
}

// first reads a format's opening and first call. A model may leave out a section's marker.
func (r *reader) first() bool {
	f := r.format
	return r.try(func() {
		if (r.accept(f.open) || f.before != "") && r.accept(f.before) {
			f.call.read(r)
		}
	})
}

// next reads a further call. Its own start can stand in for the marker before it.
func (r *reader) next() bool {
	f := r.format
	return r.fresh() && r.try(func() {
		if r.accept(f.before) || f.call.texts()[0] != "" {
			f.call.read(r)
		}
	})
}

// try goes back unless read announces a call.
func (r *reader) try(read func()) bool {
	start := r.pos
	if !r.trial {
		r.mark = start
	}
	r.tool, r.json = nil, r.json[:0]
	read()
	if r.tool == nil {
		r.tried, r.pos = max(r.tried, r.pos), start
	}
	if !r.trial {
		r.mark = unmarked
	}
	return r.tool != nil
}

// attempt undoes a read that fails. From is where its JSON starts.
func (r *reader) attempt(read func(from int) bool) bool {
	r.flush()
	start, mark, from := r.pos, r.mark, len(r.json)
	if mark == unmarked {
		r.mark = start
	}
	ok := read(from)
	if r.mark = mark; !ok {
		r.tried, r.pos, r.json = max(r.tried, r.pos), start, r.json[:from]
	}
	return ok
}

// rest reads what follows a call, and reports whether it got to the format's end.
func (r *reader) rest() bool {
	for f := r.format; ; {
		for !r.at(f.close) && (r.accept("}") || r.accept("]")) { // a bracket too many
			continue
		}
		r.acceptOrCut(f.after)
		_ = r.accept(",") || r.accept(";")
		switch {
		case f.close != "" && r.acceptOrCut(f.close):
			return true
		case r.next():
		case f.close == "":
			return true
		case r.trial || r.atEnd() || !r.spill():
			return false
		}
	}
}

// announce starts a call. There is no going back from here.
func (r *reader) announce(tool *Tool) {
	if r.tool = tool; !r.trial {
		r.mark = unmarked
		r.beginCall(tool)
	}
}

// keepIfCut announces a call that the answer ends in, if its tool is known.
func (r *reader) keepIfCut(tool *Tool, arguments []byte) {
	if tool != nil && r.atEnd() && (!r.format.bare || r.Required) {
		r.skipSpace()
		r.json = append(r.json[:0], arguments...)
		r.announce(tool)
		r.finish(false)
	}
}

// finish ends an announced call. If it is not whole, its arguments get what is left of its text.
func (r *reader) finish(whole bool) {
	for !whole && !r.trial && r.peek(0) != noByte && !r.atBoundary() {
		r.json = append(r.json, r.take(1)...)
	}
	r.flush()
	r.json = r.json[:0]
	if r.faulty = r.faulty || !whole; !r.trial {
		r.endCall(whole)
	}
}

func (r *reader) flush() {
	if r.tool != nil && r.mark == unmarked {
		r.addArguments(r.json)
		r.json = r.json[:0]
	}
}

// atMarker reports whether one of the markers between calls starts at this very byte.
func (r *reader) atMarker() bool {
	f := r.format
	if !isOneOf(r.peek(0), "<[]`") {
		return false
	}
	return slices.ContainsFunc([]string{f.after, f.before, f.close, f.open}, func(text string) bool {
		return len(text) > 1 && r.at(text)
	}) || r.peek(0) == '<' && r.atTagOf(f.after)
}

// atTagOf reports whether any one of the text's tags comes next.
func (r *reader) atTagOf(text string) bool {
	for tag := range strings.FieldsSeq(text) {
		if r.exactly(0, tag) {
			return true
		}
	}
	return false
}

// atBoundary reports whether a call that has gone wrong must be over.
func (r *reader) atBoundary() bool {
	return r.atMarker() || !isSpace(r.peek(0)) && r.format.call.ahead(r)
}

// looksLikeCall tells a call that has gone wrong from a marker that prose mentions.
func (r *reader) looksLikeCall(trigger string) bool {
	start := r.pastSpace(len(trigger))
	end := start
	for end < start+maxGap && (isWordByte(r.peek(end)) || r.peek(end) == ':') {
		end++
	}
	if r.peek(end) == '\n' && end > start {
		end++
	}
	return r.peek(end) == noByte || isOneOf(r.peek(end), "{[(") || r.peek(end) == '<' && r.peek(end+1) != '/'
}

// spill passes on as content what cannot be read as a call, without its tags. It reports
// whether there was any.
func (r *reader) spill() bool {
	f, start := r.format, r.pos
	tags := r.markers.tags[f]
	r.sawCall, r.inBlock, r.trim = true, true, true
	r.accept(f.before)
	if call, isNamed := f.call.(named); isNamed {
		call.skipCutName(r)
	}
	for nameFollows := false; r.peek(0) != noByte && (r.pos == start || !r.atBoundary()); {
		tag := slices.IndexFunc(tags, func(tag string) bool { return r.exactly(0, tag) })
		switch {
		case tag >= 0:
			nameFollows = isOneOf(int(tags[tag][len(tags[tag])-1]), `="`)
			r.pos += len(tags[tag])
			r.leaveGap()
		case isOneOf(r.peek(0), "<[") && slices.ContainsFunc(tags, r.acceptCut):
		case nameFollows && isOneOf(r.peek(0), `">`):
			nameFollows = r.take(1)[0] != '>'
			r.leaveGap()
		default:
			r.say(1)
		}
	}
	r.inBlock = true
	return r.pos > start
}

// toolAhead returns the tool with the longest name that is so far ahead, and is followed by tail.
func (r *reader) toolAhead(from int, tail string) (found *Tool, end int) {
	for name := range r.namesAhead(from, r.toolNames) {
		if tailEnd, ok := r.match(from+len(name), tail); ok {
			found, end = r.toolsByName[name], tailEnd
		}
	}
	return found, end
}

// cutJSON removes and returns what has been written since an offset. It needs a mark.
func (r *reader) cutJSON(from int) []byte {
	cut := bytes.Clone(r.json[from:])
	r.json = r.json[:from]
	return cut
}
