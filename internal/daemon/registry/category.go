package registry

import (
	"fmt"
	"slices"

	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/wire"
)

type categoryKey struct {
	uid  uint32
	name string
}

// A category shares a number of workers among queues, which take turns.
type category struct {
	kept
	r *registry
	categoryKey
	// max is 0 for no limit.
	max, active int
	askers      []*queue
}

// category returns one of a user's categories, which it creates if need be.
func (r *registry) category(uid uint32, name string) (*category, error) {
	key := categoryKey{uid, name}
	if c := r.categories[key]; c != nil {
		return c, nil
	}
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	count := 0
	for other := range r.categories {
		if other.uid == uid {
			count++
		}
	}
	if count >= maxCategories {
		return nil, fmt.Errorf("you have %d categories, which is the limit; remove some with --max-workers 0", maxCategories)
	}
	r.categories[key] = &category{r: r, categoryKey: key}
	r.touch(r.categories[key])
	return r.categories[key], nil
}

func (r *registry) members(c *category) []string {
	return r.queuesOf(func(q *queue) bool { return q.category == c })
}

func (r *registry) forgetIfUnused(c *category) {
	if c.max == 0 && len(r.members(c)) == 0 {
		delete(r.categories, c.categoryKey)
		r.forget(c)
	}
}

func (r *registry) setCap(uid uint32, name string, limit *int) (*wire.Category, error) {
	c, err := r.category(uid, name)
	if err != nil {
		return nil, err
	}
	defer r.forgetIfUnused(c)
	if limit != nil {
		c.max = max(*limit, 0)
		c.grant()
	}
	return &wire.Category{Name: name, MaxWorkers: c.max, ActiveWorkers: c.active, Queues: r.members(c)}, nil
}

func (c *category) acquire(q *queue) {
	if !slices.Contains(c.askers, q) {
		c.askers = append(c.askers, q)
	}
	c.grant()
}

func (c *category) release(q *queue) {
	q.active--
	c.r.touch(q)
	c.active--
	c.grant()
}

func (c *category) leave(q *queue) {
	c.askers = slices.DeleteFunc(c.askers, func(asker *queue) bool { return asker == q })
	c.active -= q.active
	c.grant()
}

// grant serves first the queues that have no worker, whatever the limit, and
// then the others in turn.
func (c *category) grant() {
	c.r.touch(c)
	c.grantIf(func(q *queue) bool { return q.active == 0 })
	c.grantIf(func(*queue) bool { return c.max == 0 || c.active < c.max })
}

func (c *category) grantIf(may func(*queue) bool) {
	c.askers = slices.DeleteFunc(c.askers, func(q *queue) bool {
		if !may(q) || !q.signals.post(jsonl.Line(wire.Signal{Granted: true})) {
			return false
		}
		q.active++
		c.r.touch(q)
		c.active++
		return true
	})
}
