package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// DurationVar declares a flag that takes a Go duration or bare seconds.
func DurationVar(flags *pflag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	flags.Var((*duration)(p), name, usage)
}

type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // help shows any other spelling of zero as a default
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(s string) error {
	v, err := ParseDuration(s)
	if err == nil {
		*d = duration(v)
	}
	return err
}

// ParseDuration reads a Go duration, bare seconds, or whole days as in 7d.
func ParseDuration(s string) (time.Duration, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(s, "d"), 10, 16); err == nil && strings.HasSuffix(s, "d") {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	if strings.Trim(s, "0123456789.") == "" {
		s += "s"
	}
	v, err := time.ParseDuration(s)
	if err != nil || v < 0 {
		return 0, errors.New("give seconds (30) or a duration (1.5s, 2m, 7d)")
	}
	return v, nil
}

// ChoiceVar declares a flag that takes one of choices. The first is the default.
func ChoiceVar(flags *pflag.FlagSet, p *string, name string, choices []string, usage string) {
	*p = choices[0]
	flags.Var(&choice{p, choices}, name, usage)
}

type choice struct {
	value   *string
	choices []string
}

func (c *choice) Type() string   { return strings.Join(c.choices, "|") }
func (c *choice) String() string { return *c.value }

func (c *choice) Set(s string) error {
	s = strings.ToLower(s)
	if !slices.Contains(c.choices, s) {
		return fmt.Errorf("choose one of %s", strings.Join(c.choices, ", "))
	}
	*c.value = s
	return nil
}

// EnumVar declares a flag that sets p to the index of one of names.
func EnumVar[T ~uint8](flags *pflag.FlagSet, p *T, name string, names []string, usage string) {
	flags.Var(enum[T]{p, names}, name, usage)
}

type enum[T ~uint8] struct {
	value *T
	names []string
}

func (e enum[T]) Type() string   { return strings.Join(e.names, "|") }
func (e enum[T]) String() string { return e.names[*e.value] }

func (e enum[T]) Set(s string) error {
	if err := (&choice{&s, e.names}).Set(s); err != nil {
		return err
	}
	*e.value = T(slices.Index(e.names, s))
	return nil
}
