# The gates that keep the last release working. See docs/contributing.md.

CI_TARGETS += check-compat

# Packages that pin released bytes and bits in tests named TestReleased….
PINNED = $(sort $(dir $(shell grep -rl '^func TestReleased' --include='*_test.go' .)))

.PHONY: check-compat test-compat-gates

check-compat: ## Fail if anything released is gone or changed (needs Git's history, buf and helm)
	@status=0; \
	go test -run '^TestReleased' $(PINNED) || status=1; \
	go test -tags compat -count=1 -timeout 20m ./e2e/compat || status=1; \
	exit $$status

test-compat-gates: ## Plant a break of each kind in a clone of HEAD, and see that check-compat names it
	go test -tags planted -count=1 -timeout 60m -v ./e2e/compat
