//go:build compat

package compat

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"
)

const module = "github.com/baton-serving/baton/"

// packages returns the types of the product's packages, as the compiler exports them.
func (tr tree) packages(t *testing.T) []*types.Package {
	t.Helper()
	exports := map[string]string{}
	var own []string
	for line := range strings.Lines(tr.run(t, "go", "list", "-buildvcs=false", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", "./cmd/baton")) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
		if strings.HasPrefix(path, module) && path != module+"cmd/baton" {
			own = append(own, path)
		}
	}
	reader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var packages []*types.Package
	for _, path := range own {
		p, err := reader.Import(path)
		must(t, err)
		packages = append(packages, p)
	}
	return packages
}

func isInternal(p *types.Package) bool {
	return p != nil && strings.HasPrefix(p.Path(), module) && strings.Contains(p.Path(), "/internal/")
}
