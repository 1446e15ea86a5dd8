// Command gendoc prints the metrics reference, docs/metrics.md.
package main

import (
	"os"

	"github.com/baton-serving/baton/internal/observe/metrics"
)

func main() { metrics.WriteReference(os.Stdout) }
