package tenant

import (
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const twoTeams = `version: 1
tenants:
  - name: search
    keys: [hush-1,
           hush-2]
    weight: 2.5
    max_concurrent: 8
    tokens_per_minute: 60000
    best_priority: -10
  - name: Équipe "B"
    keys:
      - hush-3
      - 0123
      - 1e5
      - true
`

func TestTheFileReadsAlikeHoweverItWasSaved(t *testing.T) {
	want := []team{
		{"search", []string{"hush-1", "hush-2"}, Settings{2.5, 8, 60000, -10}},
		{`Équipe "B"`, []string{"hush-3", "0123", "1e5", "true"}, Settings{Weight: 1}},
	}
	crlf := strings.ReplaceAll(twoTeams, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, file := range map[string]string{
		"plain": twoTeams, "Notepad": "\ufeff" + crlf, "PowerShell": utf16,
		"markers and comments": "# teams\n---\n" + twoTeams + "---\n",
		"from a web page":      strings.ReplaceAll(twoTeams, " ", "\u00a0"),
		"Helm's numbers":       strings.Replace(twoTeams, "60000", "6e+04", 1),
		"grouped digits":       strings.Replace(twoTeams, "60000", "60_000", 1),
		"JSON": `{"version": 1, "tenants": [{"name": "search", "keys": ["hush-1", "hush-2"], "weight": 2.5, "max_concurrent": 8,
			"tokens_per_minute": 60000, "best_priority": -10}, {"name": "Équipe \"B\"", "keys": ["hush-3", "0123", "1e5", "true"]}]}`,
	} {
		if got, err := parseTeams([]byte(file)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestEveryMistakeNamesItsLineAndNoKey(t *testing.T) {
	for _, tc := range []struct{ right, wrong, want string }{
		{twoTeams, "", "line 1: the file is blank"},
		{twoTeams, "hush-1\nhush-2\n", "line 1: the file needs"},
		{twoTeams, "version: 1\ntenants:\n", `line 2: the file needs "tenants"`},
		{"version: 1\n", "", `line 1: the file needs the fields "version: 1"`},
		{"version: 1\n", "roles: {}\nversion: 2\n", "line 2: the file has version 2"},
		{"version: 1", "version: one", "line 1: version must be"},
		{"tenants:", "teams:", `line 2: unknown field "teams"`},
		{"weight:", "wieght:", `line 6: unknown field "wieght"`},
		{"max_concurrent: 8", "weight: 8", `line 7: "weight" is given twice`},
		{"2.5", "0", "line 6: weight must be"},
		{"2.5", "-1", "line 6: weight must be"},
		{"2.5", ".nan", "line 6: weight must be"},
		{"2.5", "NaN", "line 6: weight must be"},
		{"2.5", "1e999", "line 6: weight must be"},
		{"2.5", "2,5", "line 6: weight must be"},
		{"2.5", "hush-9", "line 6: weight must be"},
		{": 8", ": 0", "line 7: max_concurrent must be"},
		{": 8", ":", "line 7: max_concurrent must be"},
		{": 8", ": [8]", "line 7: max_concurrent must be"},
		{"60000", "60.000", "line 8: tokens_per_minute must be"},
		{"60000", "60k", "line 8: tokens_per_minute must be"},
		{"60000", "99999999999999999999", "line 8: tokens_per_minute must be"},
		{"-10", "high", "line 9: best_priority must be"},
		{`Équipe "B"`, "search", `line 10: the name "search" is already used on line 3`},
		{`Équipe "B"`, `""`, "line 10: name must be"},
		{`Équipe "B"`, `"a\0b"`, "line 10: name must be"},
		{`name: Équipe "B"`, "weight: 1", `line 10: this team has no "name"`},
		{"hush-3", "hush-2", "line 12: this key is already on line 5"},
		{"hush-3", "", "line 12: a key must be"},
		{"hush-3", "hush-3: mine", "line 12: a key must be"},
		{"hush-3", "hush-3, hush-4", "line 12: a key cannot have spaces"},
		{"hush-3", "“hush-3”", "line 12: a key is in curly quotes"},
		{"hush-3", "*hush-3", "line 12: this is not valid YAML: put a value"},
		{"[hush-1,\n           hush-2]", "hush-1", "line 4: keys must be a list"},
		{"- true\n", "- true\n  - {name: c, keys: hush-a, hush-b}\n", "line 16: unknown field:"},
		{"- true\n", "- true\n  - hush-4\n", "line 16: a team has the fields"},
		{"- true\n", "- true\n---\nversion: 1\n", "line 17: a second document"},
		{"    max_concurrent", "\tmax_concurrent", "line 7: this is not valid YAML: indent with spaces"},
		{"    max_concurrent", "   max_concurrent", "line 7: this is not valid YAML"},
		{"    max_concurrent", "     max_concurrent", "line 7: this is not valid YAML"},
		{"hush-2]", "hush-2", "line 5: this is not valid YAML"},
		{"hush-3", `"hush-3`, "line 12: this is not valid YAML"},
		{"É", "\xc9", "line 10: this is not valid YAML"},
	} {
		_, err := parseTeams([]byte(strings.Replace(twoTeams, tc.right, tc.wrong, 1)))
		if err == nil || !strings.HasPrefix(err.Error(), tc.want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v, want %s", tc.wrong, err, tc.want)
		}
	}
}

func FuzzTenantsFile(f *testing.F) {
	f.Add([]byte(twoTeams))
	f.Add([]byte("version: &v 1\ntenants: &all [*all, {name: *v, keys: [*v]}]"))
	namesLine := regexp.MustCompile(`^line [1-9]`)
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := parseTeams(file); err != nil && !namesLine.MatchString(err.Error()) {
			t.Errorf("no line is named: %v", err)
		}
	})
}
