package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

func versionsCommand() *cli.Command {
	return &cli.Command{
		Name:    "versions",
		Usage:   []string{"[FLAGS] PATH..."},
		Summary: "List the content that files no longer have",
		Description: `
Lists the versions of each PATH, newest first: when the path lost the content,
why, by what, and its size in bytes. PATH may have been removed. A directory
stands for all the files beneath it. You see only what you could read.

Each version is the file .ctl/versions/PATH/ID, and 'dsfs undo' puts one back.
dsfs keeps all that it discards itself. It keeps what programs rewrite or remove
under a versions, whole or upload rule, and in an atomic job.`,
		Examples: []cli.Example{
			{Comment: "See what became of a file", Line: "dsfs versions rates.csv"},
			{Comment: "Remove a secret for good", Line: "rm key.pem; dsfs versions --purge key.pem"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			purge := flags.Bool("purge", false, "remove the versions; they must be yours, unless you are root or the mount's owner")
			asJSON := flags.Bool("json", false, "print the versions as a JSON array")
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) == 0 {
					return cli.Usagef("name a file or a directory, as in: dsfs versions .")
				}
				request := ctl.UndoRequest{Action: ctl.ListVersions}
				if *purge {
					request.Action = ctl.PurgeVersions
				}
				reply, err := askAbout("", args.All(), request)
				if err != nil {
					return err
				}
				return printVersions(reply.Versions, *purge, *asJSON)
			}
		},
	}
}

func printVersions(versions []ctl.Version, purged, asJSON bool) (err error) {
	switch {
	case asJSON:
		err = json.NewEncoder(os.Stdout).Encode(append([]ctl.Version{}, versions...))
	case purged:
		_, err = fmt.Println("purged", report.Count(len(versions), "version"))
	default:
		err = report.Versions(os.Stdout, versions)
	}
	return err
}

// askAbout sends a request about some paths to the mount that has them.
func askAbout(mount string, paths []string, request ctl.UndoRequest) (ctl.UndoReply, error) {
	m, err := ctl.Inspect(mount, paths...)
	if err != nil {
		return ctl.UndoReply{}, err
	}
	for _, given := range paths {
		name, err := versionedName(m, given)
		if err != nil {
			return ctl.UndoReply{}, err
		}
		request.Names = append(request.Names, ctl.Text(name))
	}
	reply, err := m.Undo(request)
	if errors.Is(err, syscall.EROFS) {
		err = fmt.Errorf("%s is read-only; read its versions in %s, or mount it for writing", ctl.Quote(m.Root), ctl.Quote(m.Control(ctl.VersionsDir)))
	}
	return reply, err
}

// versionedName follows a symbolic link, as a write does, unless the link itself has
// taken the place of something.
func versionedName(m *ctl.Mount, given string) (string, error) {
	target, err := m.Resolve(given)
	dir, base := path.Split(given)
	if slices.Contains([]string{"", ".", ".."}, base) {
		return target, err
	}
	parent, outside := m.Resolve(dir + ".")
	if link := path.Join(parent, base); outside == nil && link != target {
		if kept, _ := os.ReadDir(m.Control(path.Join(ctl.VersionsDir, link))); len(kept) > 0 {
			return link, nil
		}
	}
	return target, err
}
