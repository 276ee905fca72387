package mapper

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/share"
)

// planShare gives each item its claim.
func (p *Plan) planShare(all []files) error {
	p.share = &share.Filter{Share: share.Share{Name: p.Recipe.Transform.Share, State: &wire.StateClient{Mount: p.mount}}}
	for i := range p.items {
		item := &p.items[i]
		if item.NewGeneration != nil {
			return cli.Usagef("--share cannot make a new generation, since each runner would make its own; write to a plain name")
		}
		item.Claim = p.share.Claim(p.portable(all[i].in.path), string(item.Output))
	}
	if p.Resume {
		return p.share.ForgiveFailures(p.items)
	}
	return nil
}

// joinShare makes this process one of the share's runners.
func (p *Plan) joinShare() error {
	// Runners that kept the same order would all try to claim the same item.
	rand.Shuffle(len(p.items), func(i, j int) { p.items[i], p.items[j] = p.items[j], p.items[i] })
	return p.share.Join(p.definition())
}

// portable returns text as it is on every host, wherever each has the mount.
func (p *Plan) portable(text string) string {
	return strings.ReplaceAll(text, p.mount.Root+"/", "MOUNT/")
}

// definition returns all that the runners of a share must agree on.
func (p *Plan) definition() string {
	t := p.Recipe.Transform
	var words []string
	add := func(given bool, word ...string) {
		if given {
			words = append(words, word...)
		}
	}
	out := filepath.Clean(p.Out)
	if dir, _, _ := strings.Cut(out, "{"); dir != "" { // a placeholder may bring its own directory
		dir = dir[:strings.LastIndexByte(dir, '/')+1]
		if canonical, err := ctl.Canonical(dir + "."); err == nil {
			out = canonical + "/" + out[len(dir):]
		}
	}
	add(p.Out != "", "--out", out)
	add(t.InPlace, "--in-place")
	add(t.Split > 0, "--split")
	add(t.CSV, "--csv")
	add(t.CSVEscape != "", "--csv-escape", string(t.CSVEscape))
	add(t.Header > 0, "--header", fmt.Sprint(t.Header))
	add(t.RepeatHeader, "--repeat-header")
	if t.InFormat != nil {
		add(true, "--in-format", t.InFormat.Flags())
	}
	if t.OutFormat != nil {
		add(true, "--out-format", t.OutFormat.Flags())
	}
	words = append(append(words, "--"), wire.Strings(p.Recipe.Command)...)
	for i, word := range words {
		words[i] = p.portable(word)
	}
	return wire.CommandLine(words)
}
