# The Debian package. scripts/package runs nfpm on it, beside the tree it has built.
name: dsfs
version: ${VERSION}
arch: ${ARCH}
section: utils
priority: optional
maintainer: ${MAINTAINER}
description: |
  filesystem that locks files for programs that do not
  On a dsfs mount, opening a file to read takes a shared lock and opening it to
  write an exclusive one, as z/OS does for datasets. It also runs jobs and
  parallel transforms under those locks.
# Only ordinary users need fusermount3.
recommends: [fuse3]
contents:
  - {src: "${TREE}/", dst: /usr, type: tree, expand: true}
