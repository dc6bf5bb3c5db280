version: "2"
run:
  build-tags: [integration, e2e]
linters:
  default: standard
  enable: [errorlint, nolintlint, unconvert]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
