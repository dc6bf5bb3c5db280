export CGO_ENABLED = 0

.PHONY: build demo test e2e lint frames ci

build:
	go build -o ballast .

demo:
	go run . demo

test:
	go test ./...

# Needs BALLAST_E2E_KUBECONFIG.
e2e:
	go test -count=1 -parallel 4 -timeout 15m ./internal/e2e

lint:
	golangci-lint run ./...
	go vet ./...

# Rewrites testdata/frames; read the diff before you commit it.
frames:
	go test ./ui -update

ci:
	.ci/run
