package rules

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/common/fault"
)

// PollInterval is how often each system of a sysplex looks for changed rules.
const PollInterval = 250 * time.Millisecond

// A Target is what obeys the rules and settings.
type Target interface {
	SetRules(*Set)
	SetSettings(Settings)
}

// Options configure a Keeper.
type Options struct {
	// State is the store's private directory, and Path names File for messages.
	State *os.Root
	Path  string
	// Write replaces File in one durable step.
	Write func(content []byte) error
	// Refresh, which is set in a sysplex, shows this host what others did to File.
	Refresh func()
	// Flags and Settings come from the mount's command line.
	Flags    []Rule
	Settings Settings
	// Changed, if set, is told of the rules and settings in force.
	Changed func(stored, flags []Rule, settings Settings)
	// InForce, if set, has the last daemon's stored rules. They stay if File has since been damaged.
	InForce *Set
	Log     *slog.Logger
}

// A Keeper has the rules and settings that are in force on a mount.
type Keeper struct {
	opts Options
	// editing orders the reads and writes of the file, and guards text, which is
	// what the file last held.
	editing sync.Mutex
	text    string

	mu            sync.Mutex
	target        Target
	stored, flags *Set
	settings      Settings
}

// Load reads the stored rules.
func Load(opts Options) (*Keeper, error) {
	k := &Keeper{opts: opts, flags: NewSet(opts.Flags...), settings: opts.Settings}
	err := k.reload()
	if err != nil && opts.InForce != nil {
		opts.Log.Warn("the stored rules cannot be read, so those in force stay", "error", err)
		k.use(opts.InForce, k.flags)
		err = nil
	}
	return k, err
}

// Attach gives a target the rules and settings, now and at each change.
func (k *Keeper) Attach(target Target) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.target = target
	target.SetSettings(k.settings)
	k.publish()
}

// publish gives the target the rules. The caller has k.mu.
func (k *Keeper) publish() {
	if k.target != nil {
		k.target.SetRules(NewSet(slices.Concat(k.stored.Rules(), k.flags.Rules())...))
	}
}

// Sources returns the rules in force, by where they come from.
func (k *Keeper) Sources() (stored, flags *Set) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stored, k.flags
}

func (k *Keeper) use(stored, flags *Set) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stored, k.flags = stored, flags
	k.publish()
	k.tell()
}

// tell calls Changed. The caller has k.mu.
func (k *Keeper) tell() {
	if k.opts.Changed != nil {
		k.opts.Changed(k.stored.Rules(), k.flags.Rules(), k.settings)
	}
}

// Settings returns the settings in force.
func (k *Keeper) Settings() Settings {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.settings
}

// Set applies assignments as Settings.With takes them.
func (k *Keeper) Set(assignments []string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	settings, err := k.settings.With(assignments)
	if err != nil {
		return err
	}
	k.settings = settings
	k.tell()
	k.target.SetSettings(settings)
	k.opts.Log.Info("settings changed", "to", assignments)
	return nil
}

// Add stores rules, and puts them in force. It fails with E2BIG past MaxRules.
func (k *Keeper) Add(added ...Rule) error {
	return k.edit("rules added", added, func(stored, flags *Set) (*Set, *Set, error) {
		stored = NewSet(slices.Concat(stored.Rules(), added)...)
		if len(stored.Rules()) > MaxRules {
			return nil, nil, syscall.E2BIG
		}
		return stored, flags, nil
	})
}

// Remove ends rules. One from a flag is gone only until the next mount. It fails
// with ENOENT if any is not in force.
func (k *Keeper) Remove(removed ...Rule) error {
	without := func(s *Set) *Set {
		return NewSet(slices.DeleteFunc(slices.Clone(s.Rules()), func(r Rule) bool { return slices.Contains(removed, r) })...)
	}
	return k.edit("rules removed", removed, func(stored, flags *Set) (*Set, *Set, error) {
		for _, r := range removed {
			if !slices.Contains(stored.Rules(), r) && !slices.Contains(flags.Rules(), r) {
				return nil, nil, syscall.ENOENT
			}
		}
		return without(stored), without(flags), nil
	})
}

// edit changes the rules as they now are on the disk, so that the edits of two
// systems both last.
func (k *Keeper) edit(what string, which []Rule, change func(stored, flags *Set) (*Set, *Set, error)) error {
	k.editing.Lock()
	defer k.editing.Unlock()
	if k.opts.Refresh != nil {
		lock, err := k.opts.State.OpenFile(File+".lock", os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			return err
		}
	}
	if err := k.reload(); err != nil {
		k.opts.Log.Warn("the rules were not changed", "error", err)
		return err
	}
	stored, flags, err := change(k.Sources())
	if err != nil {
		return err
	}
	text := format(stored)
	if err := k.opts.Write(text); err != nil {
		return err
	}
	k.text = string(text)
	k.use(stored, flags)
	k.opts.Log.Info(what, "rules", which)
	return nil
}

// reload puts the file's rules in force, if they have changed. It fails with
// EUCLEAN if the file is damaged. The caller has k.editing.
func (k *Keeper) reload() error {
	if k.opts.Refresh != nil {
		k.opts.Refresh()
	}
	text, err := k.opts.State.ReadFile(File)
	if errors.Is(err, fs.ErrNotExist) {
		text = format(nil)
	} else if err != nil {
		return fmt.Errorf("cannot read the rules in %s: %w", k.opts.Path, err)
	}
	if len(text) > 0 && string(text) == k.text {
		return nil
	}
	stored, err := parseFile(string(text))
	if err != nil {
		return fault.New(syscall.EUCLEAN, fmt.Sprintf("%s is damaged: %v; correct it, or remove it and add the rules again", k.opts.Path, err))
	}
	k.text = string(text)
	_, flags := k.Sources()
	k.use(stored, flags)
	return nil
}

// Follow applies the changes that other systems make, until ctx ends. While the
// file cannot be read, the last good rules stay in force.
func (k *Keeper) Follow(ctx context.Context) {
	ticker := time.NewTicker(PollInterval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		k.editing.Lock()
		err := k.reload()
		k.editing.Unlock()
		// ESTALE means that another host replaced the file during the read.
		if err != nil && !failing && ctx.Err() == nil && !errors.Is(err, syscall.ESTALE) {
			k.opts.Log.Warn("the rules in force stay as they were", "error", err)
		}
		failing = err != nil
	}
}
