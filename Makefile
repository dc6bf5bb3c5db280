export CGO_ENABLED = 0

.PHONY: build dist demo test integration e2e race fuzz lint lint-go lint-shell lint-python frames docs picture ci

build:
	go build -o ballast .

PLATFORMS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
COMMIT = $(shell git describe --always --dirty --abbrev=40 --exclude '*')

# Archives and their checksums, in dist/.
dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
	  name=ballast-$${platform%/*}-$${platform#*/}; \
	  GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -trimpath -o dist/$$name/ballast \
	    -ldflags '-s -w -X $(shell go list -m)/cmd.commit=$(COMMIT)' .; \
	  cp -R README.md docs deploy dist/$$name; \
	  tar -C dist -czf dist/$$name.tar.gz $$name; \
	  rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz >SHA256SUMS

demo:
	go run . demo

test:
	go test ./...

INTEGRATION_PACKAGES = $(sort $(dir $(shell grep -rl --include='*_test.go' '^//go:build integration' .)))

# ARGS goes to go test, as in: make integration ARGS='-run Rebalance -v'
integration:
	go test -tags integration -timeout 25m $(INTEGRATION_PACKAGES) $(ARGS)

E2E_TEST = go test -tags e2e -count=1 -parallel 4 -timeout 30m ./test/e2e $(ARGS)

# Runs on the lab, unless BALLAST_E2E_KUBECONFIG names a cluster.
e2e:
ifdef BALLAST_E2E_KUBECONFIG
	$(E2E_TEST)
else
	LAB_NODES=3 hack/lab/lab with $(E2E_TEST)
endif

# Reports go to files, since the tests kill many of the processes that they start. Needs a C compiler.
race:
	CGO_ENABLED=1 go build -race ./...
	reports=$$(mktemp -d); \
	CGO_ENABLED=1 GORACE="log_path=$$reports/race atexit_sleep_ms=0" go test -race -tags integration -p 1 -timeout 30m ./...; status=$$?; \
	find "$$reports" -type f -exec cat {} +; rmdir "$$reports" && exit $$status

FUZZTIME = 1m

# Runs each fuzz test in turn. A find lands in its package's testdata/fuzz: commit it with the fix.
# By default, shrinking one large input would use up the whole time.
fuzz:
	set -e; git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
	  echo "$$file $$name"; \
	  go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x; \
	done

lint: lint-shell lint-python lint-go

lint-go:
	golangci-lint run --timeout 20m ./...
	go vet -tags integration,e2e ./...

lint-shell:
	shellcheck --external-sources --source-path=SCRIPTDIR $$(grep -rlE '^(#!.*bash|# shellcheck shell)' .ci hack)

lint-python:
	ruff check --no-cache hack/lab
	ruff format --no-cache --diff hack/lab
	cd hack/lab && mypy --cache-dir /dev/null .

# Rewrites testdata/frames; read the diff before you commit it.
frames:
	go test ./ui -update

# Rewrites docs/keys.md and docs/reference.md.
docs:
	go test ./cmd -run Reference -update

# Takes the README's picture from a running demo.
picture: build
	go run ./hack/picture ./ballast >docs/console.svg.new
	mv docs/console.svg.new docs/console.svg

ci:
	.ci/run
