package grammar

import "encoding/json"

// Rule is a language of text and tokens. A router puts rules together to describe a reply in
// its model's own format, so that a worker needs to know no format.
//
// A rule never changes, and nil is the empty text. One that is used in several places is
// sent and compiled once. A reply may fit a rule in several ways at once.
type Rule struct {
	kind     ruleKind
	text     string
	token    int32
	parts    []*Rule
	openings []string
	schema   json.RawMessage
	style    Style
}

// ruleKind travels between releases, so its values never change.
type ruleKind string

const (
	kindText      ruleKind = "text"
	kindToken     ruleKind = "token"
	kindSeq       ruleKind = "seq"
	kindChoice    ruleKind = "choice"
	kindRepeat    ruleKind = "repeat"
	kindRegex     ruleKind = "regex"
	kindJSON      ruleKind = "json"
	kindArguments ruleKind = "arguments"
	kindFree      ruleKind = "free"
	kindThought   ruleKind = "thought"
)

// Text is one text, in any tokens that are not special.
func Text(text string) *Rule { return &Rule{kind: kindText, text: text} }

// Token is one token, which may be special. It then comes only where a rule names it, or in
// free text. Other tokens that spell its text cannot stand in for it.
func Token(id int32, text string) *Rule { return &Rule{kind: kindToken, token: id, text: text} }

// Seq is its parts in turn.
func Seq(parts ...*Rule) *Rule { return &Rule{kind: kindSeq, parts: parts} }

// Choice is any one of its options.
func Choice(options ...*Rule) *Rule { return &Rule{kind: kindChoice, parts: options} }

// OneOf is any one of some texts.
func OneOf(texts ...string) *Rule {
	options := make([]*Rule, len(texts))
	for i, text := range texts {
		options[i] = Text(text)
	}
	return Choice(options...)
}

// Optional is its parts in turn, or the empty text.
func Optional(parts ...*Rule) *Rule { return Choice(nil, Seq(parts...)) }

// Repeat is its parts in turn, any number of times or not at all.
func Repeat(parts ...*Rule) *Rule { return &Rule{kind: kindRepeat, parts: parts} }

// List is one or more items, with a separator between them.
func List(item, separator *Rule) *Rule { return Seq(item, Repeat(separator, item)) }

// Regex is the texts that a regular expression matches as a whole.
func Regex(pattern string) *Rule { return &Rule{kind: kindRegex, text: pattern} }

// JSON is a JSON value that satisfies a schema.
func JSON(schema json.RawMessage) *Rule { return &Rule{kind: kindJSON, schema: schema} }

// Arguments is an object that satisfies a schema, written in a style.
func Arguments(schema json.RawMessage, style Style) *Rule {
	return &Rule{kind: kindArguments, schema: schema, style: style}
}

// Free is any text, perhaps empty, that holds none of the stops. It may hold special tokens,
// but no end token. A stop is a [Text] or a [Token], which rules out its text as well.
//
// So free text in which a trigger makes a call follow is
//
//	List(Free(trigger), Seq(trigger, call))
func Free(stops ...*Rule) *Rule { return &Rule{kind: kindFree, parts: stops} }

// FreeUnless is [Free] for a text that does not begin with any of the openings, not even
// after white space. It is for a format whose calls have no marker but their place. In an
// opening or a stop, the text of a [Token] stands for it as well.
func FreeUnless(openings []string, stops ...*Rule) *Rule {
	return &Rule{kind: kindFree, parts: stops, openings: openings}
}

// Thought is [Free] for reasoning: its tokens count against [Spec.Budget]. Once that is
// spent, only what follows the rule can come.
func Thought(stops ...*Rule) *Rule { return &Rule{kind: kindThought, parts: stops} }

// Style is how a format writes an object. The zero value is JSON.
type Style struct {
	// Python writes True, False and None. Strings are in double quotes.
	Python bool
	// Quote, a Text or a Token, goes on both sides of every string, which has no escapes.
	// Keys then have no quotes.
	Quote *Rule
	// Sorted puts properties in the order of their names, not in that of the schema.
	Sorted bool
	// Members replaces the braces and the punctuation of the outermost object.
	Members *Members
}

// Members writes each property as Open, its bare name, Middle, its value, and Close.
type Members struct {
	Open, Middle, Close *Rule
	// Separator goes between two properties.
	Separator *Rule
	// RawStops, if there are any, leave a value that is a string without quotes or escapes.
	// It holds none of them, and no special token. Each is a Text or a Token.
	RawStops []*Rule
	// RawMiddle, unless nil, takes the place of Middle before such a string.
	RawMiddle *Rule
}
