package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/baton-serving/baton/"
)

// graph maps each of Baton's packages to what it uses: its imports, and the names that it
// takes from package time. Baton's own packages go by their folders.
type graph map[string][]string

// readGraph parses the files itself, so that it sees those of every platform and build tag,
// and so that Go's test cache notices when one changes. Tests are left out.
func readGraph(t *testing.T) graph {
	t.Helper()
	g := graph{}
	err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := entry.Name()
		if entry.IsDir() && file != root && (name == "testdata" || strings.HasPrefix(name, ".")) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		pkg := path.Dir(strings.TrimPrefix(file, root+"/"))
		g[pkg] = append(g[pkg], usesOf(source)...)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func usesOf(source *ast.File) (uses []string) {
	for _, spec := range source.Imports {
		uses = append(uses, strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module))
	}
	for node := range ast.Preorder(source) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if from, ok := selector.X.(*ast.Ident); ok && from.Name == "time" {
				uses = append(uses, "time."+selector.Sel.Name)
			}
		}
	}
	return uses
}

func (g graph) packages() []string { return slices.Sorted(maps.Keys(g)) }

// chains returns a shortest chain of imports from a package to each thing that it reaches.
func (g graph) chains(from string) [][]string {
	seen := map[string]bool{from: true}
	found := [][]string{{from}}
	for i := 0; i < len(found); i++ {
		chain := found[i]
		for _, next := range g[chain[len(chain)-1]] {
			if !seen[next] {
				seen[next] = true
				found = append(found, append(slices.Clone(chain), next))
			}
		}
	}
	return found[1:]
}

// matches reports whether a name is among patterns that are separated by spaces. As in Go,
// "a/..." is a and all below it. A pattern that starts with "!" takes its matches back out.
func matches(patterns, name string) (found bool) {
	for pattern := range strings.FieldsSeq(patterns) {
		pattern, exception := strings.CutPrefix(pattern, "!")
		parent, tree := strings.CutSuffix(pattern, "/...")
		if pattern == "..." || name == parent || tree && strings.HasPrefix(name, parent+"/") {
			found = !exception
		}
	}
	return found
}
