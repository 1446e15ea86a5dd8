package member

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
)

// listeners are a worker's sockets. They are opened first, so that a port in use is
// reported before a long load.
type listeners struct {
	grpc, metrics net.Listener
	kv            net.Listener // nil on a worker that sends no KV
}

func listen(cfg Config) (*listeners, error) {
	l := &listeners{}
	var err error
	open := func(into *net.Listener, flag string, port int) {
		if err != nil {
			return
		}
		if *into, err = net.Listen("tcp", net.JoinHostPort(cfg.Host, strconv.Itoa(port))); err != nil {
			err = fmt.Errorf("--%s: %w", flag, err)
		}
	}
	open(&l.grpc, "port", cfg.Port)
	open(&l.metrics, "metrics-port", cfg.MetricsPort)
	if cfg.SendsKV {
		open(&l.kv, "kv-port", cfg.KVPort)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *listeners) close() {
	for _, listener := range []net.Listener{l.grpc, l.metrics, l.kv} {
		if listener != nil {
			_ = listener.Close() // its server may have closed it already
		}
	}
}

// advertised is the address at which peers reach a listener: host if one is given, else
// the listener's own, and for a listener on all interfaces this machine's first.
func advertised(listener net.Listener, host string) string {
	bound := listener.Addr().(*net.TCPAddr)
	ip := bound.IP
	if ip.IsUnspecified() {
		ip = machineAddress()
	}
	return net.JoinHostPort(cmp.Or(host, ip.String()), strconv.Itoa(bound.Port))
}

// machineAddress prefers IPv4, and falls back to loopback on a machine with no network.
func machineAddress() net.IP {
	best := net.IPv4(127, 0, 0, 1)
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		network, ok := address.(*net.IPNet)
		switch {
		case !ok || !network.IP.IsGlobalUnicast():
		case network.IP.To4() != nil:
			return network.IP
		case best.IsLoopback():
			best = network.IP
		}
	}
	return best
}
