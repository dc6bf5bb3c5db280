export CGO_ENABLED = 0

.PHONY: build dist demo test e2e race fuzz lint frames docs picture ci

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

# Needs BALLAST_E2E_KUBECONFIG.
e2e:
	go test -count=1 -parallel 4 -timeout 25m ./test/e2e

# Reports go to files, since the tests kill many of the processes that they start. Needs a C compiler.
race:
	CGO_ENABLED=1 go build -race ./...
	reports=$$(mktemp -d); \
	CGO_ENABLED=1 GORACE="log_path=$$reports/race atexit_sleep_ms=0" go test -race -p 1 -timeout 30m ./...; status=$$?; \
	find "$$reports" -type f -exec cat {} +; rmdir "$$reports" && exit $$status

FUZZTIME = 1m

# Runs each fuzz test in turn. A find lands in its package's testdata/fuzz: commit it with the fix.
fuzz:
	set -e; git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
	  echo "$$file $$name"; \
	  go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME); \
	done

lint:
	golangci-lint run ./...
	go vet ./...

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
