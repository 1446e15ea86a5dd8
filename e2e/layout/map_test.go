package layout

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The map has a table for each folder, under a heading that ends in the folder's name. A row's
// first cell names packages in that folder.
func TestTheManualMapsEveryPackage(t *testing.T) {
	page, err := os.ReadFile(root + "/docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")

	code := regexp.MustCompile("`([^`]+)`")
	var mapped []string
	folder := ""
	for line := range strings.Lines(section) {
		if strings.HasPrefix(line, "### ") {
			_, folder, _ = strings.Cut(strings.TrimSuffix(line, "`\n"), "`")
		}
		if cells := strings.Split(line, "|"); len(cells) > 1 {
			for _, name := range code.FindAllStringSubmatch(cells[1], -1) {
				mapped = append(mapped, folder+name[1])
			}
		}
	}

	packages := readGraph(t).packages()
	for _, pkg := range packages {
		if !matches(strings.Join(mapped, " "), pkg) {
			t.Errorf("docs/architecture.md does not map %s", pkg)
		}
	}
	for _, name := range mapped {
		if _, err := os.Stat(root + "/" + strings.TrimSuffix(name, "/...")); err != nil {
			t.Errorf("docs/architecture.md maps %s: %v", name, err)
		}
	}
	if !slices.Contains(packages, "router/internal/relay") {
		t.Errorf("the graph has only %q", packages)
	}
}
