GENERATE_TARGETS += generate-metrics-doc generate-dashboards
BENCH_TARGETS += bench-metrics
CI_TARGETS += test-rules

.PHONY: generate-metrics-doc generate-dashboards test-rules bench-metrics screenshot

generate-metrics-doc:
	go run ./internal/observe/metrics/gendoc > docs/metrics.md

generate-dashboards:
	go -C tools/dashboards run . ../../deploy/grafana/dashboards

test-rules: ## Check the Prometheus rules and run their unit tests (needs promtool)
	promtool check rules deploy/prometheus/rules.yaml
	promtool test rules deploy/prometheus/rules_test.yaml

bench-metrics: ## Measure what recording a token and a scrape cost
	go test -p 1 -run '^$$' -bench 'RecordToken|Scrape' ./internal/observe/metrics ./internal/engine ./e2e

screenshot: ## Retake docs/images/status.png on a cluster with the real model (needs Chromium)
	go test -tags screenshot -count 1 -run TestTakeScreenshot ./e2e
