package wire

import (
	"path/filepath"
	"slices"
	"strings"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/template"
)

// An Item is what sets one item of a Batch apart.
type Item struct {
	Input ctl.Text `json:"input,omitempty"`
	// Stdin says that the input is the runner's standard input, and no file.
	Stdin bool `json:"stdin,omitempty"`
	// Number is the item's, if it is not simply the next.
	Number int `json:"number,omitempty"`
	// SHR, OLD and Output are dataset names. Output is held OLD.
	SHR    []ctl.Text `json:"shr,omitempty"`
	OLD    []ctl.Text `json:"old,omitempty"`
	Output ctl.Text   `json:"output,omitempty"`
	// NewGeneration is set if the output is one. Until the item is granted, and
	// so has its turn to add to the group, Output is then only as the user spelled it.
	NewGeneration *ctl.Ref `json:"new_generation,omitempty"`
	// OldGeneration is set if the input is a relative generation of that same
	// group. It too is fixed by the grant, so that no update of the group is lost.
	OldGeneration *ctl.Ref `json:"old_generation,omitempty"`
	// Claim is the rname that the runners of a share hold the item by.
	Claim string `json:"claim,omitempty"`
	// Outside says that the input of a share's item is not in the mount.
	Outside bool `json:"outside,omitempty"`
}

// claimQName is the qname of every Item.Claim.
const claimQName = "DSFSMAP"

// Holds reports whether the item needs a job.
func (i Item) Holds() bool { return len(i.SHR)+len(i.OLD) > 0 || i.Output != "" || i.Claim != "" }

// JobSpec returns what the item holds, as a job that a worker will adopt.
func (i Item) JobSpec() ctl.JobSpec {
	spec := ctl.JobSpec{SHR: i.SHR, OLD: i.OLD, Deferred: true}
	hold := func(ref *ctl.Ref, status dataset.Status) {
		if ref != nil {
			spec.DDs = append(spec.DDs, ctl.DD{Ref: *ref, Status: status, Normal: dataset.Keep, Abnormal: dataset.Keep})
		}
	}
	hold(i.NewGeneration, dataset.OLD)
	hold(i.OldGeneration, dataset.SHR)
	if i.Output != "" && i.NewGeneration == nil {
		spec.OLD = append(slices.Clip(i.OLD), i.Output)
	}
	if i.Claim != "" {
		spec.Enqueue = &ctl.Named{Scope: "systems", QName: claimQName, RName: ctl.Text(i.Claim)}
	}
	return spec
}

// JobSpecIn is JobSpec with the name and the command that the lock table shows.
func (i Item) JobSpecIn(queue string, recipe *Recipe) ctl.JobSpec {
	const longest = 200
	command := strings.Join(recipe.Args(template.Values{Input: string(i.Input), Number: i.Number}), " ")
	spec := i.JobSpec()
	spec.Name, spec.Command = ctl.Text(ItemName(queue, i.Number)), ctl.Text(command[:min(len(command), longest)])
	return spec
}

// Granted returns the item with the names that its job has given its generations.
func (i Item) Granted(mountRoot string, datasets []ctl.Text) Item {
	if i.NewGeneration != nil {
		i.Output = datasets[0]
	}
	if i.OldGeneration != nil {
		i.Input = ctl.Text(filepath.Join(mountRoot, string(datasets[1])))
	}
	return i
}
