package codepage

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// Decode appends data to text as UTF-8. bad is the index of the first byte that
// does not start a whole character, or -1. Shifted data starts with single bytes,
// and need not shift back at its end.
func (p *Page) Decode(text, data []byte) (_ []byte, bad int) {
	t := p.tables()
	// No byte makes more than three, and each letter is stored as four.
	text = slices.Grow(text, 3*len(data)+4)
	out := text[len(text):cap(text)]
	var n int
	switch {
	case p.family == shifted:
		n, bad = t.decodeShifted(out, data)
	case p.family == shiftJIS:
		n, bad = t.decodeShiftJIS(out, data)
	case t.decodeASCII(out, data):
		n, bad = len(data), -1
	default:
		var used int
		n, used = t.decodeSingles(out, data)
		bad = stoppedAt(used, data)
	}
	return text[:len(text)+n], bad
}

// DecodeDouble is Decode for the data of a Japanese page that starts with double
// bytes, and has no shift-out to say so.
func (p *Page) DecodeDouble(text, data []byte) (_ []byte, bad int) {
	if p.family != shifted {
		return p.Decode(text, data)
	}
	text = slices.Grow(text, 3*len(data)+4)
	n, used := p.tables().decodeDoubles(text[len(text):cap(text)], data)
	return text[:len(text)+n], stoppedAt(used, data)
}

func stoppedAt(used int, data []byte) int {
	if used == len(data) {
		return -1
	}
	return used
}

// decodeASCII reports whether data is all ASCII, as most is. It takes no branch
// for each byte.
func (t *tables) decodeASCII(out, data []byte) bool {
	out = out[:len(data)]
	i, seen := 0, byte(0)
	for ; i+4 <= len(data); i += 4 {
		in, to := (*[4]byte)(data[i:]), (*[4]byte)(out[i:])
		a, b, c, d := t.ascii[in[0]], t.ascii[in[1]], t.ascii[in[2]], t.ascii[in[3]]
		to[0], to[1], to[2], to[3] = a, b, c, d
		seen |= a | b | c | d
	}
	for ; i < len(data); i++ {
		out[i] = t.ascii[data[i]]
		seen |= out[i]
	}
	return seen < utf8.RuneSelf
}

// put stores a letter that is not long, and returns its length.
func (l letter) put(out []byte) int {
	binary.LittleEndian.PutUint32(out, uint32(l))
	return int(l >> lengthShift)
}

// decodeSingles stops at a byte that is no character. It returns how many bytes
// it has made and used.
func (t *tables) decodeSingles(out, data []byte) (n, used int) {
	for i, b := range data {
		l := t.single[b]
		if l == 0 {
			return n, i
		}
		n += l.put(out[n:])
	}
	return n, len(data)
}

// decodeDoubles is decodeSingles for double bytes.
func (t *tables) decodeDoubles(out, data []byte) (n, used int) {
	double := t.double
	for ; used+1 < len(data); used += 2 {
		switch l := double[uint16(data[used])<<8|uint16(data[used+1])]; {
		case l>>lengthShift != 0:
			n += l.put(out[n:])
		case l != 0:
			n += copy(out[n:], t.long[l-1])
		default:
			return n, used
		}
	}
	return n, used
}

func (t *tables) decodeShifted(out, data []byte) (n, bad int) {
	for at, double := 0, false; ; at++ {
		var made, used int
		if double {
			made, used = t.decodeDoubles(out[n:], data[at:])
		} else {
			made, used = t.decodeSingles(out[n:], data[at:])
		}
		n, at = n+made, at+used
		if at == len(data) || data[at] != shiftOut && data[at] != shiftIn {
			return n, stoppedAt(at, data)
		}
		double = data[at] == shiftOut
	}
}

func (t *tables) decodeShiftJIS(out, data []byte) (n, bad int) {
	for i := 0; i < len(data); i++ {
		l := t.single[data[i]]
		if l == 0 {
			if i+1 < len(data) {
				l = t.double[uint16(data[i])<<8|uint16(data[i+1])]
			}
			if l == 0 {
				return n, i
			}
			i++
		}
		n += l.put(out[n:])
	}
	return n, -1
}
