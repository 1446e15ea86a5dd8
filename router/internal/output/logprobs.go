package output

import batonv1 "github.com/baton-serving/baton/proto/baton/v1"

// Candidate is a token with its logprob.
type Candidate struct {
	Token   int32
	Logprob float32
}

// CandidateBytes is the size of a Candidate.
const CandidateBytes = 8

// absent fills the row of a token that came with fewer top tokens than were asked for.
const absent = -1

// hidden stands for the token itself in a row that the client is not to see.
const hidden = -2

// Logprobs holds those of a run of tokens in one array. The zero value is empty.
type Logprobs struct {
	// rows: [tokens, width]. A row is the token itself, and then the likeliest.
	rows  []Candidate
	width int
}

// Len counts the tokens.
func (l *Logprobs) Len() int { return len(l.rows) / max(1, l.width) }

// At returns the logprob of a token, and the likeliest tokens in its place.
func (l *Logprobs) At(i int) (own float32, top []Candidate) {
	row := l.rows[i*l.width : (i+1)*l.width]
	for row[len(row)-1].Token == absent {
		row = row[:len(row)-1]
	}
	return row[0].Logprob, row[1:]
}

// Hidden reports whether a token belongs to reasoning that the reply leaves out.
func (l *Logprobs) Hidden(i int) bool { return l.rows[i*l.width].Token == hidden }

func (l *Logprobs) hideLast() { l.rows[len(l.rows)-l.width].Token = hidden }

// Size is in bytes.
func (l *Logprobs) Size() int { return len(l.rows) * CandidateBytes }

func (l *Logprobs) add(token int32, given *batonv1.Logprobs, top int) {
	l.width = 1 + top
	l.rows = append(l.rows, Candidate{token, given.GetLogprob()})
	for rank := range top {
		next := Candidate{Token: absent}
		if rank < min(len(given.GetTopTokens()), len(given.GetTopLogprobs())) {
			next = Candidate{given.GetTopTokens()[rank], given.GetTopLogprobs()[rank]}
		}
		l.rows = append(l.rows, next)
	}
}

func (l *Logprobs) extend(more Logprobs) {
	l.rows, l.width = append(l.rows, more.rows...), max(l.width, more.width)
}

// cut removes the first tokens and returns them.
func (l *Logprobs) cut(tokens int) Logprobs {
	return Logprobs{rows: cut(&l.rows, tokens*l.width), width: l.width}
}
