package mapper

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"dsfs/internal/common/cli"
)

// pipelinePrologue goes before a script whose pipelines are watched. Its function takes
// a command's status, the highest that is normal for it, and its name. 141 is SIGPIPE,
// which says only that a later command has read all it wants.
const pipelinePrologue = `trap 'exit 1' USR1; dsfs_ended() { [ $1 -le $2 ] || [ $1 = 141 ] || ` +
	`{ echo "dsfs map: in the pipeline of --reduce, ${3-a command} ended with status $1" >&2; kill -USR1 $$; }; }; `

// answering are the commands for which status 1 is an answer, such as "no match".
var answering = strings.Fields("grep egrep fgrep zgrep rg diff cmp test [ expr")

// watchPipelines returns a script that does what the given one does, but fails if any
// command of a pipeline does. sh goes by the last command alone. Its option pipefail
// is no cure: some shells lack it, and it makes 'sort | head' fail, and 'a | grep -q x'
// take the wrong branch.
func watchPipelines(script string) (string, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "--reduce")
	if err != nil {
		return "", cli.Usagef("%w", err)
	}
	type insertion struct {
		at   uint
		text string
	}
	var insertions []insertion
	syntax.Walk(file, func(node syntax.Node) bool {
		if pipe := asPipe(node); pipe != nil {
			member := pipe.X
			if earlier := asPipe(member.Cmd); earlier != nil {
				member = earlier.Y
			}
			// The first space keeps "$(" from becoming "$((".
			insertions = append(insertions, insertion{startOf(member), " ( " + trapFor(member) + "; "}, insertion{pipe.OpPos.Offset(), " ) "})
		}
		return true
	})
	if len(insertions) == 0 {
		return script, nil
	}
	slices.SortFunc(insertions, func(a, b insertion) int { return cmp.Compare(b.at, a.at) })
	for _, in := range insertions {
		script = script[:in.at] + in.text + script[in.at:]
	}
	return pipelinePrologue + script, nil
}

func asPipe(node syntax.Node) *syntax.BinaryCmd {
	if pipe, ok := node.(*syntax.BinaryCmd); ok && pipe.Op == syntax.Pipe {
		return pipe
	}
	return nil
}

// startOf returns the offset of a command, past any ! before its pipeline.
func startOf(command *syntax.Stmt) uint {
	var starts []uint
	if command.Cmd != nil {
		starts = append(starts, command.Cmd.Pos().Offset())
	}
	for _, redirection := range command.Redirs {
		starts = append(starts, redirection.Pos().Offset())
	}
	return slices.Min(starts)
}

// trapFor returns the trap that checks how a command has ended.
func trapFor(command *syntax.Stmt) string {
	name, normal := "", 0
	switch cmd := command.Cmd.(type) {
	case *syntax.CallExpr:
		name = programOf(cmd)
	case *syntax.WhileClause, *syntax.ForClause:
		normal = 1 // a loop has the status of its last command, which is often a test
	}
	if slices.Contains(answering, name) {
		normal = 1
	}
	return fmt.Sprintf("trap 'dsfs_ended $? %d %s' EXIT", normal, name)
}

// programOf returns the name of the program that a command runs, if that needs no quotes.
func programOf(call *syntax.CallExpr) string {
	if len(call.Args) == 0 {
		return ""
	}
	word := call.Args[0].Lit()
	if strings.ContainsAny(word, `\*?`) {
		return ""
	}
	return word[strings.LastIndexByte(word, '/')+1:]
}
