package schema

import "slices"

const (
	hex      = `[0-9a-fA-F]`
	leapYear = `[1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00`
	monthDay = `(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31`
	date     = `([1-9]\d{3}-(` + monthDay + `)|(` + leapYear + `)-02-29)`
	clock    = `([01]\d|2[0-3]):[0-5]\d`
	time     = clock + `:[0-5]\d(\.\d{1,6})?(Z|[+-]` + clock + `)`
	label    = `[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*`
	host     = `(` + label + `\.)+[a-zA-Z]{2,12}`
	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	urlChar  = `([\w.~!$&'()*+,;=:@/-]|%` + hex + `{2})`
	period   = `T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S)`
)

// patternsOf returns a node's pattern, and the one for its format. Zod names many formats
// of its own, and gives the pattern for each.
func (c *Compiler) patternsOf(n *node) (patterns []string) {
	if n.pattern != nil {
		patterns = append(patterns, *n.pattern)
	}
	if n.format == nil {
		return patterns
	}
	pattern, known := formatPattern(*n.format)
	if !known && n.pattern == nil && !slices.ContainsFunc(n.also, func(part *node) bool { return part.pattern != nil }) {
		pattern, c.extended = defaultPattern(*n.format), true
	}
	if pattern != "" {
		patterns = append(patterns, "^(?:"+pattern+")$")
	}
	return patterns
}

// formatPattern returns a pattern for the usual spellings of a format, which is empty if
// any string will do.
func formatPattern(format string) (pattern string, known bool) {
	switch format {
	case "date":
		return date, true
	case "time":
		return time, true
	case "date-time":
		return date + "T" + time, true
	case "duration":
		return `P(\d{1,4}W|\d{1,4}D(` + period + `)?|` + period + `)`, true
	case "uuid":
		return hex + `{8}(-` + hex + `{4}){3}-` + hex + `{12}`, true
	case "uuid4":
		return hex + `{8}-` + hex + `{4}-4` + hex + `{3}-[89abAB]` + hex + `{3}-` + hex + `{12}`, true
	case "email":
		return `[\w+-]+(\.[\w+-]+)*@` + host, true
	case "hostname":
		return `[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?){0,4}`, true
	case "ipv4":
		return octet + `(\.` + octet + `){3}`, true
	case "ipv6":
		return hex + `{1,4}(:` + hex + `{1,4}){7}|(` + hex + `{1,4}(:` + hex + `{1,4}){0,2})?::(` + hex + `{1,4}(:` + hex + `{1,4}){0,3})?`, true
	case "uri":
		return `https?://` + host + `(:[1-9]\d{0,3})?(/` + urlChar + `*)?(\?` + urlChar + `*)?(#` + urlChar + `*)?`, true
	case "binary", "password", "path":
		return "", true
	}
	return "", false
}

// defaultPattern is for the formats that give way to a pattern beside them. It is empty for
// one that is only an annotation here.
func defaultPattern(format string) string {
	same := func(format string) string {
		pattern, _ := formatPattern(format)
		return "(" + pattern + ")"
	}
	base64 := func(char string) string {
		return "(" + char + "{4})*(" + char + "[AQgw]==|" + char + "{2}[AEIMQUYcgkosw048]=)?"
	}
	// A network has no bits set after its prefix.
	network4 := octet + `\.0\.0\.0/8|` + octet + `\.` + octet + `\.0\.0/16|(` + octet + `\.){3}0/24|` + same("ipv4") + `/32`
	network6 := `(` + hex + `{1,4}:){1,2}:/32|(` + hex + `{1,4}:){1,3}:/48|(` + hex + `{1,4}:){1,4}:/64|` + same("ipv6") + `/128`
	interface4, interface6 := same("ipv4")+`/(3[0-2]|[12]?\d)`, same("ipv6")+`/(12[0-8]|1[01]\d|[1-9]?\d)`
	switch format {
	case "uuid1", "uuid3", "uuid5", "uuid6", "uuid7", "uuid8":
		return hex + `{8}-` + hex + `{4}-` + format[4:] + hex + `{3}-[89abAB]` + hex + `{3}-` + hex + `{12}`
	case "url", "iri":
		return same("uri")
	case "uri-reference", "iri-reference":
		return same("uri") + `|(/[\w.~-]+)+/?|[\w.~-]+(/[\w.~-]+)*`
	case "idn-email":
		return same("email")
	case "name-email":
		return `[A-Za-z]+( [A-Za-z]+)* <` + same("email") + `>|` + same("email")
	case "idn-hostname":
		return same("hostname")
	case "ipvanyaddress":
		return same("ipv4") + "|" + same("ipv6")
	case "ipv4interface":
		return interface4
	case "ipv6interface":
		return interface6
	case "ipvanyinterface":
		return interface4 + "|" + interface6
	case "ipv4network":
		return network4
	case "ipv6network":
		return network6
	case "ipvanynetwork":
		return network4 + "|" + network6
	case "base64", "byte":
		return base64(`[A-Za-z0-9+/]`)
	case "base64url":
		return base64(`[\w-]`)
	case "json-pointer":
		return `(/([^~/]|~[01])*)*`
	case "fraction":
		return `-?\d{1,20}(/[1-9]\d{0,19}|\.\d{1,20})?`
	}
	return ""
}
