// Package jinja runs templates as Jinja2 does when transformers has set it up: in the immutable
// sandbox, with trim_blocks, lstrip_blocks and loop controls, and with transformers' tojson. Values
// behave and print as Python's do.
//
// The parser turns a template into closures. Inside the package a failure is a panic, which
// Compile and Render turn into an error.
package jinja

import (
	"errors"
	"fmt"
	"strings"
)

// Template is a compiled template. It is safe for concurrent use.
type Template struct {
	root block
}

// Compile parses a template. An error names the line.
func Compile(source string) (t *Template, err error) {
	p := &parser{lexer: newLexer(source)}
	defer catch(&err, &p.token.line)
	return &Template{root: p.template()}, nil
}

// Render returns the template's text. It changes none of the variables.
func (t *Template) Render(variables map[string]Value, limits Limits) (text string, err error) {
	r := &run{meter: newMeter(limits), library: &builtins, variables: variables, out: &strings.Builder{}}
	defer catch(&err, &r.line)
	t.root.run(&frame{run: r})
	return r.out.String(), nil
}

// run is the state of one rendering.
type run struct {
	meter
	*library
	variables map[string]Value
	out       *strings.Builder
	line      int
	// waiting are the frames whose calls have not returned.
	waiting []*frame
}

func (r *run) write(s string) {
	r.written += len(s)
	r.checkText(r.written)
	r.out.WriteString(s)
}

// capture returns what body writes.
func (r *run) capture(body func()) string {
	outer := r.out
	r.out = &strings.Builder{}
	body()
	text := r.out.String()
	r.out = outer
	r.charge(text)
	return text
}

// refusal is the message of a template's own raise_exception.
type refusal string

func fail(format string, args ...any) {
	panic(fmt.Sprintf(format, args...))
}

func catch(err *error, line *int) {
	switch cause := recover().(type) {
	case nil:
	case refusal:
		*err = errors.New(string(cause))
	default:
		*err = fmt.Errorf("line %d: %v", *line, cause)
	}
}
