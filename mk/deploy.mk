# Release archives, images, and the tests that really deploy them.

CI_TARGETS += test-dist test-helm test-compose

# The tag of this commit, or else the chart's appVersion and the commit.
VERSION ?= $(shell git describe --tags --exact-match --dirty 2>/dev/null || \
	echo "$$(sed -n 's/^appVersion: //p' deploy/helm/baton/Chart.yaml)$$(git describe --always --dirty --exclude '*' 2>/dev/null | sed 's/^/-g/')")
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64
IMAGE = $(if $(REGISTRY),$(REGISTRY:/=)/)baton
IMAGE_TARGETS ?= cpu cuda
DOCKER_BUILD_FLAGS ?=

# The tests get network, mount and process namespaces of their own. The engine that they
# start can then touch no other, and whatever they leave running ends with them.
ISOLATED_TEST = go mod download && go test -tags deploy -count=1 -timeout 30m \
	-exec 'unshare --net --mount --pid --fork --kill-child --mount-proc docker-init --' ./e2e/deploy

.PHONY: version dist images push-images test-compose test-helm test-dist

version: ## Print the version that archives and images get
	@echo '$(VERSION)'

dist: ## Build release archives and checksums in dist/, for PLATFORMS
	GOFLAGS="$$(go env GOFLAGS) -trimpath" scripts/dist.sh '$(VERSION)' dist $(PLATFORMS)

images: ## Build the CPU and CUDA images
	for target in $(IMAGE_TARGETS); do \
		docker build --file deploy/docker/Dockerfile --target $$target --build-arg 'VERSION=$(VERSION)' \
			--tag '$(IMAGE):$(VERSION)'-$$target $(DOCKER_BUILD_FLAGS) .; \
	done

push-images: ## Build the images and push them to REGISTRY (HOST/NAMESPACE)
	$(if $(REGISTRY),,$(error Name a registry: make push-images REGISTRY=HOST/NAMESPACE))
	$(MAKE) --no-print-directory images
	for target in $(IMAGE_TARGETS); do docker push '$(IMAGE):$(VERSION)'-$$target; done
	@echo 'For the chart: --set image.repository=$(IMAGE) --set-string image.tag=$(VERSION)'

test-compose: ## Run compose.yaml on a Docker engine of its own (needs root)
	$(ISOLATED_TEST) -run '^TestCompose'

test-helm: ## Install the chart on a real API server and run its pods (needs root)
	$(ISOLATED_TEST) -run '^TestChart'

test-dist: ## Serve a request from this platform's archive, and from go install
	go test -tags deploy -count=1 ./e2e/deploy -run '^TestInstall'
