// Package texttest holds the text files of a tiny model, for tests. Its byte-level
// tokenizer has fewer than 512 ids, and its ChatML template knows tools and reasoning.
// tools/textref/fixtures.py writes the files.
package texttest

import (
	"embed"
	"io/fs"
)

//go:embed model
var folder embed.FS

// Files returns the files as text.ReadFiles would.
func Files() map[string][]byte {
	files := map[string][]byte{}
	entries, _ := fs.ReadDir(folder, "model") // Embedded files can always be read.
	for _, entry := range entries {
		files[entry.Name()], _ = folder.ReadFile("model/" + entry.Name())
	}
	return files
}
