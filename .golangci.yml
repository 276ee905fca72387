version: "2"
run:
  build-tags: [guest]
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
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
    # The folders stand for processes, so imports must not cross between them.
    depguard:
      rules:
        domain:
          files: ["**/dataset/**", "**/enq/**"]
          deny:
            - { pkg: dsfs/internal/daemon, desc: dataset and enq need no daemon }
            - { pkg: dsfs/internal/command, desc: dataset and enq need no command }
            - { pkg: dsfs/internal/work, desc: dataset and enq need no work manager }
        common:
          files: ["**/internal/common/**"]
          list-mode: lax
          allow: [dsfs/internal/daemon/registry/registrytest]
          deny:
            - { pkg: dsfs/internal/daemon, desc: common runs in every process }
            - { pkg: dsfs/internal/command, desc: common runs in every process }
            - { pkg: dsfs/internal/work, desc: common runs in every process }
        daemon:
          files: ["**/internal/daemon/**"]
          deny:
            - { pkg: dsfs/internal/command, desc: move what both need to internal/common }
            - { pkg: dsfs/internal/work, desc: move what both need to internal/common }
        clients:
          files: ["**/internal/command/**", "**/internal/work/**"]
          list-mode: lax
          allow: [dsfs/internal/daemon/registry/registrytest]
          deny:
            - { pkg: dsfs/internal/daemon, desc: a command reaches the daemon only through .ctl/ }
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
        path: ^internal/daemon/fs/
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
