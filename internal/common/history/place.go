package history

import "slices"

// A Place says how far a Reader has got in one system's series.
type Place struct {
	Series, System string
	Segment        uint64
	Offset         int64
}

// Places returns how far the reader has got.
func (r *Reader) Places() (places []Place) {
	for _, c := range r.cursors {
		if at := c.filled; at.Series != "" {
			at.Offset -= int64(len(c.line) + len(c.unread))
			places = append(places, at)
		}
	}
	return places
}

// Skip has a new reader go on from the Places of an earlier one with the same query.
func (r *Reader) Skip(places []Place) {
	for _, c := range r.cursors {
		first := c.segments[0]
		i := slices.IndexFunc(places, func(p Place) bool { return p.Series == first.series && p.System == first.system })
		if i < 0 {
			continue
		}
		c.filled = places[i]
		c.segments = slices.DeleteFunc(c.segments, func(s segment) bool { return s.number < c.filled.Segment })
		if len(c.segments) > 0 && c.segments[0].number == c.filled.Segment {
			c.offset = c.filled.Offset
		}
	}
}
