package posix_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"dsfs/e2e/internal/rig"
)

var (
	firstSeed = flag.Uint64("random.seed", 1, "the first seed of the random scripts")
	seeds     = flag.Uint64("random.scripts", 1, "how many random scripts to run")
)

// grammar gives the choices for each <symbol> of a random call. There are few
// names, so that calls meet. A choice that is repeated is more likely.
var grammar = map[string][]string{
	"call": {
		`put(<file>, <data>, <flags>, <mode>)`, `put(<file>, <data>)`, `get(<path>)`, `truncate(<path>, <size>)`,
		`mkdir(<dir>, <mode>)`, `mkdir(<dir>)`, `rmdir(<dir>)`, `unlink(<path>)`, `sorted(listdir(<dir>))`,
		`rename(<file>, <file>)`, `rename(<dir>, <dir>)`, `rename2(<path>, <path>, <how>)`,
		`link(<file>, <file>, follow_symlinks=False)`, `symlink(<name>, <file>)`,
		`chmod(<path>, <mode>)`, `chown(<path>, <id>, <id>)`, `utime(<path>, (<size>, <size>))`,
		`setxattr(<path>, <xattr>, b"<size>")`, `removexattr(<path>, <xattr>)`, `user(<user>)`,
		`reopen(<fd>, <file>, O_RDWR|<flags>)`, `reopen(<fd>, <file>, O_RDWR|O_CREAT)`, `reopen(<fd>, <file>, O_RDONLY)`,
		`write(<fd>, <data>)`, `pwrite(<fd>, <data>, <size>)`, `pread(<fd>, <size>, <size>)`, `fstat(<fd>)`,
		`ftruncate(<fd>, <size>)`, `fchmod(<fd>, <mode>)`, `fallocate(<fd>, <allocation>, <size>, <size>)`,
	},
	"path":       {`<file>`, `<file>`, `<dir>`},
	"file":       {`<name>`, `<dir> + "/" + <name>`},
	"name":       {`"a"`, `"b"`, `"c"`},
	"dir":        {`"d"`, `"e"`, `"d"`, `"e"`, `"d/e"`},
	"data":       {`b"x" * <size>`, `b"yz" * <size>`},
	"size":       {"0", "1", "100", "4096", "5000", "140000"},
	"flags":      {"0", "O_CREAT", "O_CREAT|O_EXCL", "O_CREAT|O_APPEND", "O_TRUNC", "O_CREAT|O_NOFOLLOW"},
	"mode":       {"0o777", "0o777", "0o770", "0o755", "0o600", "0o1777", "0o2777"},
	"how":        {"0", "NOREPLACE", "EXCHANGE"},
	"id":         {"-1", "ALICE", "BOB", "STAFF"},
	"user":       {"ROOT", "ROOT", "ALICE", "BOB, STAFF"},
	"xattr":      {`"user.p"`, `"user.q"`},
	"fd":         {"20", "21", "22"},
	"allocation": {"0", "PUNCH_HOLE"},
}

const preamble = `umask(0); chmod(".", 0o777)
reopen = lambda slot, path, flags: using(path, flags, lambda fd: dup2(fd, slot))
`

var symbol = regexp.MustCompile(`<\w+>`)

func expand(random *rand.Rand, text string) string {
	return symbol.ReplaceAllStringFunc(text, func(name string) string {
		choices := grammar[strings.Trim(name, "<>")]
		return expand(random, choices[random.IntN(len(choices))])
	})
}

func TestRandomCallsActAsOnTheBackingFilesystem(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			script := preamble + expand(rand.New(rand.NewPCG(seed, 0)), strings.Repeat("<call>\n", 400))
			rig.Modes(t, consult(t, 0, script).check, "--allow-other")
		})
	}
}
