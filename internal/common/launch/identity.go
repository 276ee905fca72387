package launch

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These are programs by their names without a version, so python3.13 is python.
var (
	// A wrapper runs the command that follows it.
	wrappers = strings.Fields("env nice ionice nohup setsid stdbuf timeout time xargs flock chrt taskset sudo")
	shells   = strings.Fields("sh bash dash ksh zsh")
	// An interpreter's script is its first operand, and a filter's follows -f.
	interpreters = strings.Fields("python pypy perl ruby node php lua tclsh Rscript julia java")
	filters      = strings.Fields("awk gawk mawk sed grep jq psql make")
)

// systemDirs have the distribution's programs, which are upgraded but not edited.
var systemDirs = []string{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}

// Identity returns a digest of the code that a command runs, which changes when its
// program or script is edited. dir and env are as for LookPath.
func Identity(argv []string, dir string, env []string) string {
	return Digest(Code(argv, dir, env))
}

// Digest returns a digest of the content of files of code, which is the same on each host
// that has a copy. A program of the distribution counts by its name, so that an upgrade of
// the shell, or a host with another build of it, does not make a different command.
func Digest(paths []string) string {
	hash := sha256.New()
	for _, path := range paths {
		if name, ok := systemProgram(path); ok {
			_, _ = io.WriteString(hash, name)
		} else if file, err := os.Open(path); err == nil { // a program need not be readable
			_, _ = io.Copy(hash, file) // a digest of less only makes it a different program
			_ = file.Close()
		}
		_, _ = hash.Write([]byte{0})
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// systemProgram returns the name of a program that is in systemDirs, or is a link to one.
func systemProgram(path string) (name string, ok bool) {
	if !slices.Contains(systemDirs, filepath.Dir(path)) {
		path, _ = filepath.EvalSymlinks(path) // if that fails, so does the open
	}
	return filepath.Base(path), slices.Contains(systemDirs, filepath.Dir(path))
}

// Code returns the files of code that a command line names: its program, the script
// that it gives to an interpreter, and the same for each command of an 'sh -c'.
// Other files are left out, since a log or a database changes with every run.
func Code(argv []string, dir string, env []string) (paths []string) {
	for i, word := range argv {
		program, err := LookPath(word, dir, env)
		if err != nil || !isRegular(program) {
			continue // an option of a wrapper, or a shell's keyword or assignment
		}
		paths = append(paths, program)
		name := strings.TrimRight(filepath.Base(word), "0123456789.")
		if !slices.Contains(wrappers, name) {
			return append(paths, scripts(name, argv[i+1:], dir, env)...)
		}
	}
	return paths
}

// scripts returns the code that the arguments of the program called name lead to.
func scripts(name string, args []string, dir string, env []string) (paths []string) {
	shell, interpreter := slices.Contains(shells, name), slices.Contains(interpreters, name)
	filter := slices.Contains(filters, name)
	for i, arg := range args {
		switch {
		case shell && strings.Contains(shortOptions(arg), "c") && i+1 < len(args):
			return shellCode(args[i+1], dir, env)
		case interpreter && endsInOneOf(shortOptions(arg), "ceEm"):
			return nil // the code is in the command line, or is a library's
		case (shell || interpreter) && isRegular(within(dir, arg)):
			return []string{within(dir, arg)}
		case filter && i > 0 && takesScript(args[i-1]) && isRegular(within(dir, arg)):
			paths = append(paths, within(dir, arg))
		}
	}
	return paths
}

// shellCode cuts a script at every operator, even one that is quoted. At worst that
// finds a program which the script does not run.
func shellCode(script, dir string, env []string) (paths []string) {
	unquoted := strings.NewReplacer(`"`, "", "'", "").Replace(script)
	for command := range strings.FieldsFuncSeq(unquoted, func(r rune) bool { return strings.ContainsRune("|&;()`\n", r) }) {
		words := strings.Fields(command)
		// A file that the command is redirected to is not its script.
		if i := slices.IndexFunc(words, func(word string) bool { return strings.ContainsAny(word, "<>") }); i >= 0 {
			words = words[:i]
		}
		paths = append(paths, Code(words, dir, env)...)
	}
	return paths
}

// shortOptions returns the letters of an argument such as -ec, or else nothing.
func shortOptions(arg string) string {
	letters, found := strings.CutPrefix(arg, "-")
	if !found || strings.ContainsFunc(letters, func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }) {
		return ""
	}
	return letters
}

func takesScript(option string) bool {
	return endsInOneOf(shortOptions(option), "f") || option == "--file" || option == "--from-file"
}

func endsInOneOf(word, letters string) bool {
	return word != "" && strings.Contains(letters, word[len(word)-1:])
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
