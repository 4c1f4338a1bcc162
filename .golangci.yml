version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gosec
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        only-the-module-knows-caddy:
          files: ["$all", "!**/caddymodule/**", "!**/cmd/caddy/**"]
          deny:
            - pkg: github.com/caddyserver/caddy
              desc: only caddymodule and cmd/caddy import Caddy
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests start programs, read files that they wrote, and hold made-up secrets.
      - path: (_test\.go|tests/testkit/|tests/harness/|tests/bench/)
        linters: [gosec]
        text: G(101|107|115|204|304|404|602|70[1-6])
      # Usage texts name secrets. The finding comes and goes, so nolint cannot mark it.
      - path: authn/rules\.go
        linters: [gosec]
        text: G101
      - path: _test\.go
        linters: [revive]
        text: dot-imports
      # The harness exports all that tests share, and most of its names need no comment.
      - path: tests/harness/
        linters: [revive]
        text: should have comment

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
