package client

import (
	"slices"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
)

// maxBatch is the most items that one request carries.
const maxBatch = 2000

// An Adder adds items that share a recipe.
type Adder struct {
	queue  Queue
	conn   *wire.Conn
	recipe wire.Recipe
}

// Adder connects to the queue.
func (q Queue) Adder(recipe wire.Recipe) (*Adder, error) {
	conn, err := q.dial(wire.Use)
	return &Adder{queue: q, conn: conn, recipe: recipe}, err
}

// Add adds items.
func (a *Adder) Add(items []wire.Item) error {
	for some := range slices.Chunk(items, maxBatch) {
		if _, err := a.queue.ask(a.conn, wire.Request{Op: wire.Add, Batch: &wire.Batch{Recipe: a.recipe, Items: some}}); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the connection.
func (a *Adder) Close() { a.conn.Close() }

// Holds are the paths that an item holds.
type Holds struct{ SHR, OLD []string }

// Fixed returns the paths that are known before any input is.
func (h Holds) Fixed(templates bool) []string {
	return slices.DeleteFunc(slices.Concat(h.SHR, h.OLD), func(path string) bool { return templates && template.Has(path) })
}

// checkTemplates refuses a placeholder that would be held as it is spelled.
func (h Holds) checkTemplates() error {
	for _, path := range slices.Concat(h.SHR, h.OLD) {
		if template.Uses(template.Number, path) || template.Uses(template.Worker, path) {
			return cli.Usagef("cannot hold %s: an item's datasets are named before it has a number or a worker; make the name from its input, with {} or {/}",
				ctl.Quote(path))
		}
	}
	return nil
}

// Add adds one item or, if there is a list, one for each of its entries. The
// command and the holds then have placeholders, and a command with none gets
// the entry as its last argument.
func (q Queue) Add(recipe wire.Recipe, holds Holds, list *InputList) error {
	if err := holds.checkTemplates(); err != nil && list != nil {
		return err
	}
	recipe.Template = list != nil
	if recipe.Template && !template.Has(wire.Strings(recipe.Command)...) {
		recipe.Command = append(recipe.Command, "{}")
	}
	// A setup hook or an earlier item may yet provide a missing program.
	program, _ := Program(q.Mount, &recipe)
	adder, err := q.Adder(recipe)
	if err != nil {
		return err
	}
	defer adder.Close()
	var paths Paths
	resolve := func(patterns []string, input string) (names []ctl.Text, err error) {
		for _, path := range patterns {
			if list != nil {
				path = template.Values{Input: input}.Expand(path)
			}
			name, err := paths.Resolve(q.Mount, path)
			if err != nil {
				return nil, err
			}
			names = append(names, name)
		}
		return names, nil
	}
	add := func(inputs []string) (err error) {
		paths = Paths{} // a pipe may have been silent for hours
		items := make([]wire.Item, len(inputs))
		for i, input := range inputs {
			item := &items[i]
			item.SHR, err = resolve(holds.SHR, input)
			if err != nil {
				return err
			}
			item.OLD, err = resolve(holds.OLD, input)
			if err != nil {
				return err
			}
			item.Input, item.SHR = ctl.Text(input), append(item.SHR, program...)
		}
		return adder.Add(items)
	}
	if list == nil {
		return add([]string{""})
	}
	return list.Read(add)
}
