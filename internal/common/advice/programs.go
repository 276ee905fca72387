package advice

import (
	"path"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"dsfs/internal/common/rules"
)

// A pattern is compiled at its first use, since every dsfs command links this package.
type pattern func() *regexp.Regexp

func lazily(expression string) pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// What is known of programs, by name.
var (
	// viewers keep a file open to read until their user quits.
	viewers = []string{"tail", "less", "more", "most", "pager", "lnav", "multitail"}
	// uploaders exit normally even if their client goes away in mid-file.
	uploaders = []string{"sftp-server", "sshd", "sshd-session"}
	// copiers finish by themselves, whatever the file is called.
	copiers = []string{"cp", "mv", "dd", "scp", "rsync", "curl", "wget", "tar", "gzip", "gunzip", "unzip", "install"}

	postgres = lazily(`(^|/)(base/[^/]+|global|pg_[a-z]+(/[^/]+)*)/[^/]+$`)
	mysql    = lazily(`(^|/)(#[^/]+/[^/]+|[^/]+/[^/]+\.(ibd|frm|MYD|MYI|MAD|MAI))$`)
	// servers are databases. The expression matches the part of a file's name that
	// is below the data directory, where that is more than the last element.
	servers = map[string]pattern{
		"postgres": postgres, "postmaster": postgres, "mysqld": mysql, "mariadbd": mysql,
		"mongod": lazily(`(^|/)(journal|diagnostic\.data)/[^/]+$`),
		"etcd":   lazily(`(^|/)member/(wal|snap)/[^/]+$`),
	}
)

// What is known of files, by name.
var (
	logName           = lazily(`(\.log|(^|/)nohup\.out|(^|/)logs?/[^/]+)([.-][0-9]+)?$`)
	rotation          = lazily(`(\.log)[.-][0-9]+$`)
	embeddedDatabase  = lazily(`\.(db3?|sqlite3?)(-wal|-shm|-journal)?$`)
	databaseCompanion = lazily(`-(wal|shm|journal)$`)
	serial            = lazily(`[0-9]{4,}`)
)

func dataDirectory(name string, below pattern) string {
	if at := below().FindStringIndex(name); at != nil {
		return path.Clean(name[:at[0]])
	}
	return path.Dir(name)
}

// exactGlob matches a name. A character that cannot be printed becomes "?", so
// that the command can be copied from a terminal.
func exactGlob(name string) string {
	return strings.Map(func(r rune) rune {
		if r == utf8.RuneError || !unicode.IsGraphic(r) {
			return '?'
		}
		return r
	}, rules.Literal(name))
}

// treeGlob matches all that is in a directory.
func treeGlob(dir string) string {
	if dir == "." {
		return "*"
	}
	return exactGlob(dir) + "/**"
}

// seriesGlob also matches the names that differ in a date or a random number,
// since the next run will have another.
func seriesGlob(name string) string { return serial().ReplaceAllString(exactGlob(name), "[0-9]*") }

// logGlobs match a log and the names that rotation gives it.
func logGlobs(name string) []string {
	glob := seriesGlob(rotation().ReplaceAllString(name, "$1"))
	return []string{glob, glob + "[-.][0-9]*"}
}
