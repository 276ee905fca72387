package versions

import (
	"cmp"
	"math"
	"path"
	"slices"
	"time"
)

const (
	// maxVersions bounds the index, and the inodes that the store uses.
	maxVersions = 1_000_000
	// grace is how long the latest content that dsfs itself discarded from a path is
	// kept whatever its size, so that its owner has time to look.
	grace = 24 * time.Hour
	// spareWeight is how much readier thinning is to take a spare version than the last
	// one of a path, when it chooses between users.
	spareWeight = 4
)

// thin removes the versions that are past the bounds.
func (s *Store) thin(now time.Time) {
	bounds := s.Bounds()
	limit := int64(math.MaxInt64 / 2) // for a share of a filesystem whose size is not known
	if space, err := s.room.measure(); bounds.Size.Percent == 0 || err == nil && space.size > 0 {
		limit = bounds.Size.Of(space.size)
	}
	oldest := IDAt(now.Add(-time.Duration(bounds.Time)))
	var current []entry
	for _, e := range s.index.snapshot() {
		if e.id < oldest {
			s.evict(e)
		} else {
			current = append(current, e)
		}
	}
	bounded := withoutGraced(current, IDAt(now.Add(-grace)))
	s.thinAt.Store(limit + total(current) - total(bounded))
	// Go a tenth below a bound, so that the next version does not need another pass.
	if bytes := total(bounded); bytes > limit {
		s.free(bounded, bytes-limit+limit/10)
	}
	if count, _ := s.index.usage(); count > maxVersions {
		all := s.index.snapshot()
		for i := range all {
			all[i].bytes = 1
		}
		s.free(all, int64(count-maxVersions+maxVersions/10))
	}
}

// free removes some of the candidates, fairly, until that has freed enough bytes. It
// returns how many it did free.
func (s *Store) free(candidates []entry, enough int64) (freed int64) {
	for _, e := range fairOrder(candidates) {
		if freed >= enough {
			break
		}
		if s.evict(e) {
			freed += e.bytes
		}
	}
	return freed
}

func (s *Store) evict(e entry) bool {
	defer s.removing()()
	if !s.index.claim(e.path) {
		return false
	}
	err := s.unlink(e.path)
	if err != nil {
		s.Log.Warn("cannot remove a version", "version", e.path, "error", err)
	}
	return err == nil
}

func total(entries []entry) (bytes int64) {
	for _, e := range entries {
		bytes += e.bytes
	}
	return bytes
}

// withoutGraced leaves out each path's latest discarded version, if it is later than since.
func withoutGraced(entries []entry, since ID) []entry {
	latest := map[string]ID{}
	for _, e := range entries {
		if e.why.discarded() && e.id > since {
			dir := path.Dir(e.path)
			latest[dir] = max(latest[dir], e.id)
		}
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.id == latest[path.Dir(e.path)] })
}

// A ranked version has a place in the order of removal.
type ranked struct {
	entry
	// spare is set unless this is the last version that its path would keep.
	spare bool
	// weight is the room that its path or its owner would still take when its turn came.
	weight int64
}

// fairOrder returns versions in the order in which they should go. The next is always
// from the owner who takes the most room. Of that owner's paths, it is from the one that
// takes the most, and a path's last version goes only when no other has any to spare.
func fairOrder(entries []entry) []entry {
	byOwner := map[uint32]map[string][]entry{}
	for _, e := range entries {
		if byOwner[e.owner] == nil {
			byOwner[e.owner] = map[string][]entry{}
		}
		dir := path.Dir(e.path)
		byOwner[e.owner][dir] = append(byOwner[e.owner][dir], e)
	}
	all := make([]ranked, 0, len(entries))
	for _, paths := range byOwner {
		all = append(all, rankOwner(paths)...)
	}
	slices.SortFunc(all, heaviestFirst)
	order := make([]entry, len(all))
	for i, r := range all {
		order[i] = r.entry
	}
	return order
}

func heaviestFirst(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.id, b.id))
}

// rankOwner weighs one owner's versions by what that owner would still have.
func rankOwner(paths map[string][]entry) []ranked {
	var spare, last []ranked
	var left int64
	for _, versions := range paths {
		left += total(versions)
		order := rankPath(versions)
		spare = append(spare, order[:len(order)-1]...)
		last = append(last, order[len(order)-1])
	}
	slices.SortFunc(spare, heaviestFirst)
	slices.SortFunc(last, heaviestFirst)
	order := slices.Concat(spare, last)
	for i, r := range order {
		order[i].weight = left
		if r.spare {
			order[i].weight *= spareWeight
		}
		left -= r.bytes
	}
	return order
}

// rankPath orders one path's versions oldest first, except that the latest good content
// comes last: a run of failed writes must not push it out.
func rankPath(versions []entry) []ranked {
	slices.SortFunc(versions, func(a, b entry) int { return cmp.Compare(a.id, b.id) })
	for i, e := range slices.Backward(versions) {
		if e.why != Failed && e.why != Absent {
			versions = append(slices.Delete(versions, i, i+1), e)
			break
		}
	}
	left := total(versions)
	order := make([]ranked, len(versions))
	for i, e := range versions {
		order[i] = ranked{entry: e, spare: i < len(versions)-1, weight: left}
		left -= e.bytes
	}
	return order
}
