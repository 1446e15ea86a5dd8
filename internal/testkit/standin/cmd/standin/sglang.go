package main

import "github.com/baton-serving/baton/internal/testkit/standin/sglang"

type sglangCmd struct {
	sglang.Config `embed:""`
}

func (v *sglangCmd) Run(c *cli) error { return c.serve(sglang.New(v.Config)) }
