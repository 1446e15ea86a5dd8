package main

import "github.com/baton-serving/baton/internal/testkit/standin/vllm"

type vllmCmd struct {
	vllm.Config `embed:""`
}

func (v *vllmCmd) Run(c *cli) error { return c.serve(vllm.New(v.Config)) }
