// Package monitor judges a mount's health, for 'dsfs check'.
package monitor

import (
	"fmt"
	"strings"
	"time"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/report"
)

// An Expectation is that a named job has succeeded lately.
type Expectation struct {
	Job    string
	Within time.Duration
}

// ParseExpectation reads NAME:D. The name may have colons of its own.
func ParseExpectation(text string) (Expectation, error) {
	colon := strings.LastIndexByte(text, ':')
	within, err := cli.ParseDuration(text[colon+1:])
	if colon < 1 || err != nil || within == 0 {
		return Expectation{}, fmt.Errorf("--ok %s: write a job's name, a colon and a duration, as in NIGHTLY:25h", ctl.Quote(text))
	}
	return Expectation{Job: text[:colon], Within: within}, nil
}

// A Cause is what kind of thing is wrong.
type Cause string

// The causes of a failed check.
const (
	NoAnswer Cause = "no-answer"
	LateJob  Cause = "job"
	LongWait Cause = "wait"
	NoKeeper Cause = "keeper"
)

// A Problem is one reason that the check fails.
type Problem struct {
	Cause   Cause  `json:"cause"`
	Message string `json:"message"`
}

// Judge returns what is wrong with the runs of the job, which are in standings, if anything.
func (e Expectation) Judge(standings *history.Standings, now time.Time) []Problem {
	var last history.Standing
	var succeeded time.Time
	for _, s := range standings.All() {
		if s.Name == e.Job && s.Ended.After(last.Ended) {
			last = s
		}
		if s.Name == e.Job && s.Succeeded.After(succeeded) {
			succeeded = s.Succeeded
		}
	}
	if now.Sub(succeeded) <= e.Within {
		return nil
	}
	text := fmt.Sprintf("job %s has not succeeded within %s: ", ctl.Quote(e.Job), report.Span(e.Within))
	switch {
	case last.Ended.IsZero():
		return []Problem{{LateJob, text + "the history has no run of it; a job gets its name from 'dsfs run --name'"}}
	case last.Outcome == history.Normal:
		text += fmt.Sprintf("it last ran %s ago", report.Span(now.Sub(last.Ended)))
	default:
		text += fmt.Sprintf("its last run failed %s ago", report.Span(max(now.Sub(last.Ended), 0)))
	}
	return []Problem{{LateJob, text + "; see: dsfs history --job " + ctl.ShellWord(e.Job)}}
}

// LongWaits returns a problem for each request that has waited longer than limit.
func LongWaits(rows []ctl.Lock, limit time.Duration, now time.Time) (problems []Problem) {
	seen := map[string]bool{}
	for _, row := range rows {
		if waited := now.Sub(row.Since); row.State == ctl.StateWait && waited > limit && !seen[row.Token] {
			seen[row.Token] = true
			text := fmt.Sprintf("%s has waited %s for %s; see: dsfs why", row.Party(), report.Span(waited), row.Resource())
			problems = append(problems, Problem{LongWait, text})
		}
	}
	return problems
}
