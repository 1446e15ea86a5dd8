package output

import (
	"bytes"
	"encoding/json"
	"slices"
)

type callStatus int

const (
	callOpen callStatus = iota
	callEnded
	notACall
)

// callScanner reads one {"name": …, "arguments": {…}} object. When the name comes first,
// as models write it, the arguments are passed on as they come. Any other spelling is
// decoded once the object is whole.
type callScanner struct {
	tagged            bool
	text              []byte
	depth             int
	inString, escaped bool
	// nested is set once any inner object has opened: only the first can be streamed.
	nested               bool
	announced, streaming bool
}

// step takes a byte. It returns the call's name once, and its arguments in pieces.
func (c *callScanner) step(next byte) (name string, arguments []byte, status callStatus) {
	if c.announced {
		c.text = c.text[:0] // it will never be decoded
	} else if len(c.text) >= maxHeld {
		c.text = append(c.text, next)
		return "", nil, notACall
	}
	c.text = append(c.text, next)
	last := c.text[len(c.text)-1:]
	if c.streaming {
		arguments = last
	}
	switch {
	case c.escaped:
		c.escaped = false
	case c.inString:
		c.escaped, c.inString = next == '\\', next != '"'
	case c.depth == 0 && next != '{':
		if !isSpace(next) {
			return "", nil, notACall
		}
	case next == '"':
		c.inString = true
	case next == '{' || next == '[':
		if c.depth++; c.depth == 2 && !c.nested {
			c.nested = true
			if name, given := decodeCall(slices.Concat(c.text, []byte("}}"))); name != "" && string(given) == "{}" {
				c.announced, c.streaming = true, true
				return name, last, callOpen
			}
		}
	case next == '}' || next == ']':
		c.depth--
		c.streaming = c.streaming && c.depth > 1
		if c.depth == 0 {
			return c.end()
		}
	}
	return "", arguments, callOpen
}

func (c *callScanner) end() (name string, arguments []byte, status callStatus) {
	if c.announced {
		return "", nil, callEnded
	}
	name, arguments = decodeCall(c.text)
	switch {
	case name == "" || arguments == nil && !c.tagged:
		return "", nil, notACall
	case arguments == nil:
		arguments = []byte("{}")
	}
	return name, arguments, callEnded
}

func decodeCall(text []byte) (name string, arguments []byte) {
	var call struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.Unmarshal(text, &call) != nil {
		return "", nil
	}
	if arguments = call.Arguments; arguments == nil {
		arguments = call.Parameters
	}
	var encoded string
	if bytes.HasPrefix(arguments, []byte(`"`)) && json.Unmarshal(arguments, &encoded) == nil {
		return call.Name, []byte(encoded)
	}
	if string(arguments) == "null" {
		arguments = nil
	}
	return call.Name, arguments
}
