package output

// sink is the format.Sink of a choice. It adds to the delta that is being filled.
type sink struct {
	delta         *Delta
	hideReasoning bool
	// call is the index of the latest call.
	call int
}

func (s *sink) Reasoning(text []byte) {
	if !s.hideReasoning {
		s.delta.addReasoning(text)
	}
}

func (s *sink) Text(text []byte) { s.delta.Text = append(s.delta.Text, text...) }

func (s *sink) Call(index int, id, name string) {
	s.call = index
	s.delta.addCall(Call{Index: index, ID: id, Name: name})
}

func (s *sink) Arguments(json []byte) { s.delta.addCall(Call{Index: s.call, Arguments: json}) }
