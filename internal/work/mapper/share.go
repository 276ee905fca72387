package mapper

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
)

// planShare gives each item its claim.
func (p *Plan) planShare(all []files) error {
	p.share = &journal.ShareFilter{Share: journal.Share{Name: p.Recipe.Transform.Share, State: &wire.StateClient{Mount: p.mount}}}
	for i := range p.items {
		item := &p.items[i]
		if item.NewGeneration != nil {
			return cli.Usagef("--share cannot make a new generation, since each runner would make its own; write to a plain name")
		}
		item.Claim = p.share.Claim(journal.Portable(p.mount, all[i].in.path), string(item.Output))
		_, inside := ctl.Beneath(p.mount.Root, all[i].in.path)
		item.Outside = !inside
	}
	if p.Resume {
		return p.share.Resume(p.items)
	}
	return nil
}

// joinShare makes this process one of the share's runners.
func (p *Plan) joinShare() error {
	// Runners that kept the same order would all try to claim the same item.
	rand.Shuffle(len(p.items), func(i, j int) { p.items[i], p.items[j] = p.items[j], p.items[i] })
	return p.share.Join(p.definition())
}

// definition returns all that the runners of a share must agree on.
func (p *Plan) definition() string {
	var words []string
	if p.Out != "" {
		words = []string{"--out", canonicalTemplate(p.Out)}
	}
	words = slices.Concat(words, journal.Flags(p.Recipe.Transform), []string{"--"}, wire.Strings(p.Recipe.Command))
	for i, word := range words {
		words[i] = journal.Portable(p.mount, word)
	}
	return wire.CommandLine(words)
}

// canonicalTemplate makes canonical the directory that a template starts with.
func canonicalTemplate(out string) string {
	out = filepath.Clean(out)
	dir, _, _ := strings.Cut(out, "{")
	if dir == "" { // the placeholder may bring its own directory
		return out
	}
	dir = dir[:strings.LastIndexByte(dir, '/')+1]
	if canonical, err := ctl.Canonical(dir + "."); err == nil {
		return canonical + "/" + out[len(dir):]
	}
	return out
}
