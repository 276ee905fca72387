// Package version holds the release number that both programs report.
package version

// Version is this release.
const Version = "0.1.0"
