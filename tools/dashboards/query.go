package main

import (
	"fmt"
	"strings"
)

// series selects a family within the dashboard's variables.
func series(family string, matchers ...string) string {
	return family + "{" + strings.Join(append([]string{`namespace=~"$namespace"`, `model=~"$model"`}, matchers...), ",") + "}"
}

func rate(family string, matchers ...string) string {
	return "rate(" + series(family, matchers...) + "[$__rate_interval])"
}

func aggregate(operator, by, of string) string {
	if by == "" {
		return operator + "(" + of + ")"
	}
	return fmt.Sprintf("%s by (%s) (%s)", operator, by, of)
}

func sum(by, of string) string { return aggregate("sum", by, of) }

// agreed is for gauges that every router reports of the same workers.
func agreed(by, of string) string { return sum(by, aggregate("max", "namespace, model, "+by, of)) }

func quantile(q float64, by, family string, matchers ...string) string {
	return fmt.Sprintf("histogram_quantile(%g, %s)", q, sum(strings.TrimSuffix("le, "+by, ", "), rate(family+"_bucket", matchers...)))
}

func mean(by, family string, matchers ...string) string {
	return sum(by, rate(family+"_sum", matchers...)) + " / " + sum(by, rate(family+"_count", matchers...))
}

// share is the part of a counter's rate that has the given labels.
func share(by, family, matcher string) string {
	return sum(by, rate(family, matcher)) + " / " + sum(by, rate(family))
}

// line is a query and its legend.
type line struct{ expr, legend string }

func percentiles(family string) []line {
	return []line{{quantile(0.5, "", family), "p50"}, {quantile(0.9, "", family), "p90"}, {quantile(0.99, "", family), "p99"}}
}
