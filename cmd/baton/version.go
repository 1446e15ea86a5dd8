package main

import (
	"fmt"
	"runtime"

	"github.com/baton-serving/baton/internal/cluster/version"
)

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Printf("baton %s (%s, %s/%s)\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
