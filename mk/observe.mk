GENERATE_TARGETS += generate-metrics-doc
BENCH_TARGETS += bench-metrics

.PHONY: generate-metrics-doc bench-metrics

generate-metrics-doc:
	go run ./internal/metrics/gendoc > docs/metrics.md

bench-metrics: ## Measure what recording a token and a scrape cost
	go test -run '^$$' -bench 'RecordToken|Scrape' ./internal/metrics
