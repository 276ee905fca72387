package main

import (
	"github.com/spf13/pflag"

	"dsfs/internal/command/supervise"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
)

// maxRetries is far more than a job needs, since each retry declares more.
const maxRetries = 1000

// atomicFlags declares --atomic and the flags that go with it, and returns their check.
func atomicFlags(flags *pflag.FlagSet, spec *ctl.JobSpec, opts *supervise.Options) func() error {
	atomic := flags.Bool("atomic", false, "make all that the command changes on the mount one transaction")
	retries := flags.Uint("retries", 0, "run an atomic job again, up to `N` times, if it loses a deadlock")
	keep := flags.StringArray("keep", nil, "leave the files that match `GLOB` out of an atomic job's transaction; repeatable")
	return func() error {
		switch {
		case !*atomic && (flags.Changed("retries") || flags.Changed("keep")):
			return cli.Usagef("--retries and --keep need --atomic")
		case !*atomic:
			return nil
		case *retries > maxRetries:
			return cli.Usagef("--retries can be at most %d", maxRetries)
		}
		spec.Atomic, opts.Retries = new(ctl.Atomic), int(*retries)
		for _, text := range *keep {
			rule, err := rules.Parse(rules.Exempt.String(), text)
			if err != nil {
				return cli.Usagef("--keep: %w", err)
			}
			spec.Atomic.Keep = append(spec.Atomic.Keep, ctl.Text(rule.Glob))
		}
		return nil
	}
}
