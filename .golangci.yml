version: "2"
run:
  build-tags: [guest]
linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errname
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # Closing a descriptor that nothing was written through cannot lose data.
        - golang.org/x/sys/unix.Close
    misspell:
      ignore-rules: [catlg]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # These methods implement go-fuse's and vfile's documented interfaces.
      - linters: [revive]
        text: "exported method"
        path: ^fs/
      # These are deprecated for other programs, and this module is the daemon.
      - linters: [staticcheck]
        text: "SA1019: .*only the dsfs daemon"
      # What is passed to these is a test's body, not a helper.
      - linters: [thelper]
        source: '([Mm]odes|eachVersion)\('
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [dsfs]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
