package metrics

import "net/http"

type side int

const (
	routerSide side = 1 << iota
	workerSide
)

type dialect struct{ name string }

func dialects() []dialect { return nil }

func dialectBounds(string) []float64 { return nil }

func (r *registry) dialectHandler(dialect) http.Handler { return http.NotFoundHandler() }
