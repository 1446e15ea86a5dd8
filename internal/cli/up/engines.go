package up

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// Engine is a running vLLM or SGLang server that the cluster attaches.
type Engine struct {
	Role stage.Role
	URL  *url.URL
	// BootstrapPort is 0 unless it was given.
	BootstrapPort uint16
}

// ParseEngines reads the values of --attach. The router will listen on routerHost and routerPort.
func ParseEngines(values []string, routerHost string, routerPort uint16) ([]Engine, error) {
	var engines []Engine
	// A variable may hold several, apart by commas or by white space.
	for value := range strings.FieldsSeq(strings.Join(values, " ")) {
		engine, err := parseEngine(value)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(engines, engine.isSameServer) {
			return nil, fmt.Errorf("--attach names %s twice: an engine has one role, and a decode engine also serves unsplit", engine.URL)
		}
		if isThisMachine(routerHost) && engine.address() == net.JoinHostPort("localhost", fmt.Sprint(routerPort)) {
			return nil, fmt.Errorf("the engine at %s has the port that the router would listen on: give the router another with --port", engine.URL)
		}
		engines = append(engines, engine)
	}
	if !slices.ContainsFunc(engines, func(e Engine) bool { return e.Role == stage.Decode }) {
		return nil, errors.New("--attach names no decode engine: add --attach decode=URL, which is also the role of an unsplit engine")
	}
	return engines, nil
}

// parseEngine repeats no part of a bad value, which might hold a password.
func parseEngine(value string) (Engine, error) {
	name, address, _ := strings.Cut(value, "=")
	role := stage.Role(strings.ToLower(name))
	if role != stage.Prefill && role != stage.Decode {
		return Engine{}, errors.New("--attach takes prefill=URL or decode=URL, and decode is also the role of an unsplit engine")
	}
	parsed, err := driver.ParseURL(address)
	if err != nil {
		return Engine{}, fmt.Errorf("--attach %s: %w", role, err)
	}
	return Engine{Role: role, URL: parsed}, nil
}

// SetBootstrapPorts gives the prefill engines the values of --bootstrap-port.
func SetBootstrapPorts(engines []Engine, ports []uint16, connector driver.Connector) error {
	var prefill []*Engine
	for i := range engines {
		if engines[i].Role == stage.Prefill {
			prefill = append(prefill, &engines[i])
		}
	}
	if len(ports) > 1 && len(ports) != len(prefill) {
		return fmt.Errorf("--bootstrap-port has %d ports, but the prefill engines are %d: give one for all, or one for each", len(ports), len(prefill))
	}
	// A sidecar cannot tell that a bootstrap server is another engine's.
	taken := map[string]bool{}
	for i, engine := range prefill {
		if len(ports) > 0 {
			engine.BootstrapPort = ports[i%len(ports)]
		}
		server := net.JoinHostPort(engine.host(), fmt.Sprint(cmp.Or(engine.BootstrapPort, driver.DefaultBootstrapPort)))
		if taken[server] && (connector == driver.Mooncake || len(ports) > 0) {
			return fmt.Errorf("two prefill engines cannot both have the bootstrap server at %s: give --bootstrap-port a port for each, in the order of --attach", server)
		}
		taken[server] = true
	}
	return nil
}

func (e Engine) isSameServer(other Engine) bool {
	return e.address() == other.address() && e.URL.Path == other.URL.Path
}

// address is the host and port, spelt one way.
func (e Engine) address() string {
	return net.JoinHostPort(e.host(), cmp.Or(e.URL.Port(), map[string]string{"http": "80", "https": "443"}[e.URL.Scheme]))
}

func (e Engine) host() string {
	host := strings.ToLower(e.URL.Hostname())
	if isThisMachine(host) {
		return "localhost"
	}
	return host
}

func isThisMachine(host string) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"}, host)
}
