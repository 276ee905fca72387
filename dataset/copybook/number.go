package copybook

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"

	"dsfs/dataset/record"
)

// A decoder reads numbers. Its methods report whether the data is valid, and leave
// the number in digits and negative.
type decoder struct {
	mainframe bool
	// ascii has the character of each byte, or utf8.RuneSelf.
	ascii [256]byte

	digits   []byte
	negative bool
}

func newDecoder(page record.CodePage) decoder {
	d := decoder{mainframe: page.EBCDIC(), digits: make([]byte, 0, 2*maxNumeric)}
	for b := range d.ascii {
		d.ascii[b] = byte(min(b, utf8.RuneSelf))
	}
	if p := page.Page(); p != nil {
		d.ascii = *p.ASCII()
	}
	return d
}

// appendNumber appends the value of a field that is a number, if it is valid.
func (d *decoder) appendNumber(text []byte, it *item, data []byte) (_ []byte, valid bool) {
	if it.kind == Float {
		return d.appendFloat(text, data)
	} else if !d.decimal(it, data) {
		return text, false
	}
	digits, scale := d.digits, it.picture.scale
	for len(digits) > 0 && digits[0] == '0' {
		digits = digits[1:]
	}
	if d.negative && len(digits) > 0 {
		text = append(text, '-')
	}
	switch whole := len(digits) - scale; {
	case scale <= 0 && len(digits) == 0:
		return append(text, '0'), true
	case scale <= 0:
		return appendZeros(appendFew(text, digits), -scale), true
	case whole > 0:
		return appendFew(append(appendFew(text, digits[:whole]), '.'), digits[whole:]), true
	default:
		return appendFew(appendZeros(append(text, '0', '.'), -whole), digits), true
	}
}

// appendFew is append for so few bytes that its call would cost more than copying them.
func appendFew(text, digits []byte) []byte {
	const few = 16
	n := len(text)
	if len(digits) > few || cap(digits) < few || cap(text)-n < few {
		return append(text, digits...)
	}
	*(*[few]byte)(text[n : n+few]) = [few]byte(digits[:few])
	return text[:n+len(digits)]
}

func appendZeros(text []byte, n int) []byte {
	for range n {
		text = append(text, '0')
	}
	return text
}

func (d *decoder) decimal(it *item, data []byte) bool {
	d.digits, d.negative = d.digits[:0], false
	if it.blankWhenZero && !slices.ContainsFunc(data, func(b byte) bool { return d.ascii[b] != ' ' }) {
		return true
	}
	switch it.kind {
	case Zoned:
		return d.zoned(it.sign, data)
	case Packed:
		return d.packed(it.picture.signed, data)
	case Edited:
		return d.edited(it.picture.mask, data)
	}
	d.binary(it, data)
	return true
}

// zoned takes a nil sign for a number that has none.
func (d *decoder) zoned(s *sign, data []byte) bool {
	digits := d.digits[:len(data)]
	for i, b := range data {
		digits[i] = d.ascii[b]
	}
	if s != nil {
		at := len(data) - 1
		if s.leading {
			at = 0
		}
		if s.separate {
			d.negative = digits[at] == '-'
			if digits[at] != '+' && digits[at] != '-' {
				return false
			}
			digits = slices.Delete(digits, at, at+1)
		} else if digit, negative, ok := d.overpunch(data[at]); ok {
			digits[at], d.negative = digit, negative
		}
	}
	d.digits = digits
	return allDigits(digits)
}

func allDigits(text []byte) bool {
	for _, char := range text {
		if char-'0' > 9 {
			return false
		}
	}
	return true
}

// overpunch reads a digit that also has its number's sign.
func (d *decoder) overpunch(b byte) (digit byte, negative, ok bool) {
	switch zone, low := b>>4, b&0xF; {
	case d.mainframe:
		return '0' + low, zone == 0xD, low <= 9 && (zone == 0xC || zone == 0xD)
	case b >= 'p' && b <= 'y':
		return '0' + low, true, true
	// These are the mainframe's after a transfer as text, and GnuCOBOL's under -fsign=EBCDIC.
	case b == '{' || b == '}':
		return '0', b == '}', true
	case b >= 'A' && b <= 'R':
		return '1' + (b-'A')%9, b >= 'J', true
	}
	return 0, false, false
}

func (d *decoder) packed(signed bool, data []byte) bool {
	for len(data) > 1 && data[0] == 0 { // most of an amount is leading zeros
		data = data[1:]
	}
	digits := d.digits[:2*len(data)]
	for i, b := range data {
		digits[2*i], digits[2*i+1] = '0'+b>>4, '0'+b&0xF
	}
	sign := data[len(data)-1] & 0xF
	d.digits, d.negative = digits[:len(digits)-1], sign == 0xD || sign == 0xB
	return sign > 9 && (signed || !d.negative) && allDigits(d.digits)
}

// binary gives the whole value, even if the picture has fewer digits.
func (d *decoder) binary(it *item, data []byte) {
	var room [16]byte
	if it.usage == native && !d.mainframe && binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
		data = append(room[:0], data...)
		slices.Reverse(data)
	}
	d.negative = it.picture.signed && data[0] >= 0x80
	if len(data) > 8 {
		n := new(big.Int).SetBytes(data)
		if d.negative {
			n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))), n)
		}
		d.digits = n.Append(d.digits, 10)
		return
	}
	var n uint64
	if d.negative {
		n = math.MaxUint64
	}
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	if d.negative {
		n = -n
	}
	d.digits = strconv.AppendUint(d.digits, n, 10)
}

// appendFloat gives the shortest decimal that no other value of the field is nearer to.
func (d *decoder) appendFloat(text, data []byte) (_ []byte, valid bool) {
	if d.mainframe {
		return appendHexFloat(text, data), true
	}
	value := float64(math.Float32frombits(binary.NativeEndian.Uint32(data)))
	if len(data) == 8 {
		value = math.Float64frombits(binary.NativeEndian.Uint64(data))
	}
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return text, false
	} else if value == 0 { // it may have a sign
		return append(text, '0'), true
	}
	return strconv.AppendFloat(text, value, 'f', -1, 8*len(data)), true
}

// appendHexFloat is for IBM's numbers: a sign, a power of 16 plus 64 in seven bits,
// and a fraction.
func appendHexFloat(text, data []byte) []byte {
	fraction := new(big.Int).SetBytes(data[1:])
	if fraction.Sign() == 0 {
		return append(text, '0')
	}
	value := new(big.Float).SetPrec(uint(fraction.BitLen())).SetInt(fraction)
	value.SetMantExp(value, 4*(int(data[0]&0x7F)-64)-8*len(data[1:]))
	if data[0] >= 0x80 {
		value.Neg(value)
	}
	if len(data) == 8 { // its readers have only 53 of its bits, and the last few are mostly noise
		nearest, _ := value.Float64()
		return strconv.AppendFloat(text, nearest, 'f', -1, 64)
	}
	return value.Append(text, 'f', -1)
}
