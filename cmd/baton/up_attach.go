package main

import (
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cli/up"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// attachGroup has the flags that mean nothing without an engine.
const attachGroup = "Attached engine"

// sidecars makes a sidecar for each engine.
func (c *upCmd) sidecars(k *kong.Context) ([]up.Command, error) {
	engines, err := up.ParseEngines(c.Attach, c.Router.Host, c.Router.Port)
	if err != nil {
		return nil, err
	}
	if err := up.SetBootstrapPorts(engines, c.BootstrapPort, driver.Connector(c.Engine.KVConnector)); err != nil {
		return nil, err
	}
	for _, flag := range typedFlags(k) {
		switch name := flag.Name; {
		case name == "prefill" || name == "decode":
			return nil, fmt.Errorf("--%s counts Baton's own workers, and --attach starts none: name each engine with --attach %[1]s=URL", name)
		case flag.Group != nil && flag.Group.Key == attachGroup, name == "worker-host", name == "targets-file":
		case !takes(k, "router", name) && !takes(k, "attach", name):
			return nil, fmt.Errorf("--%s is for Baton's own workers, and --attach starts none: leave it out, and set that in the engines' own flags", name)
		}
	}
	c.Prefill, c.Decode = 0, 0
	var sidecars []up.Command
	for _, engine := range engines {
		count := &c.Decode
		if engine.Role == stage.Prefill {
			count = &c.Prefill
		}
		sidecar := c.worker(k, "attach", fmt.Sprint(engine.Role, "-", *count), "bootstrap-port")
		sidecar.Args = append(sidecar.Args, "--role="+string(engine.Role), "--url="+engine.URL.String())
		if engine.BootstrapPort != 0 {
			sidecar.Args = append(sidecar.Args, fmt.Sprint("--bootstrap-port=", engine.BootstrapPort))
		}
		sidecar.Attached = true
		sidecars = append(sidecars, sidecar)
		*count++
	}
	return sidecars, nil
}

// refuseAttachFlags keeps a cluster of Baton's own workers from ignoring a flag that is about engines.
func refuseAttachFlags(k *kong.Context) error {
	for _, flag := range typedFlags(k) {
		if flag.Group != nil && flag.Group.Key == attachGroup {
			return fmt.Errorf("--%s is for attached engines: name them with --attach ROLE=URL", flag.Name)
		}
	}
	return nil
}
