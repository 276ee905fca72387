package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// TimeVar declares a flag that takes a moment in the past.
func TimeVar(flags *pflag.FlagSet, p *time.Time, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		*p, err = ParseMoment(text, time.Now())
		return err
	})
}

// ParseMoment takes a duration before now, a date with or without a time, or
// the latest time of day that has passed. Times are in now's zone unless they say.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(digits, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	if ago := new(duration); ago.Set(text) == nil {
		return now.Add(-time.Duration(*ago)), nil
	}
	for _, layout := range []string{"2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			t := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			if t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
			return t, nil
		}
	}
	return time.Time{}, errors.New("give a duration (12h, 7d), a time (22:00) or a date (2027-01-31, '2027-01-31 22:00')")
}
