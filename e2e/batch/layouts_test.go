package batch

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

var (
	layoutSeed  = flag.Uint64("layouts.seed", 1959, "the seed of the random record layouts")
	layoutCount = flag.Int("layouts.count", 20, "how many random record layouts GnuCOBOL writes")
)

// A layout is a random copybook, with the means to fill its records.
type layout struct {
	*rand.Rand
	name     string
	copybook strings.Builder
	items    int
	cells    []cell
	// counter is set if the record ends with a table that depends on it.
	counter string
}

// A cell is a column of the views.
type cell struct {
	name string
	// element is its place in the table that depends on the counter, or 0.
	element int
	// draw returns a value as a COBOL literal, and as the views must give it.
	draw func() (literal, shown string)
	text bool
}

const mostElements = 3

func newLayout(random *rand.Rand, name string) *layout {
	l := &layout{Rand: random, name: name}
	l.line("01 %s.", name)
	l.cells = l.elementary(5, "", false)
	for range 2 + l.IntN(5) {
		l.cells = append(l.cells, l.item(5)...)
	}
	if l.IntN(3) == 0 {
		l.counter = name + "-COUNT"
		l.line("05 %s PIC 9 %s.", l.counter, pick(l, "", "COMP", "COMP-3"))
		l.line("05 %s OCCURS 0 TO %d DEPENDING ON %s.", l.nextName(), mostElements, l.counter)
		inner := l.elementary(10, "", false)
		l.cells = append(l.cells, cell{name: l.counter})
		for i, c := range repeat(inner, mostElements) {
			c.element = i + 1
			l.cells = append(l.cells, c)
		}
	}
	return l
}

func pick(l *layout, choices ...string) string { return choices[l.IntN(len(choices))] }

// line writes in fixed form, with sequence numbers at both ends.
func (l *layout) line(format string, args ...any) {
	fmt.Fprintf(&l.copybook, "%06d %-65s%08[1]d\n", l.copybook.Len(), fmt.Sprintf(format, args...))
}

func (l *layout) nextName() string {
	l.items++
	return fmt.Sprintf("%s-F%d", l.name, l.items)
}

func (l *layout) item(level int) (cells []cell) {
	times, occurs := 0, ""
	if l.IntN(4) == 0 {
		times = 1 + l.IntN(3)
		occurs = fmt.Sprint("OCCURS ", times)
	}
	switch choice := l.IntN(8); {
	case choice == 0:
		l.line("%02d FILLER PIC X(%d) %s.", level, 1+l.IntN(9), occurs)
	case choice <= 2 && level < 15:
		l.line("%02d %s %s.", level, l.nextName(), occurs)
		for range 1 + l.IntN(3) {
			cells = append(cells, l.item(level+5)...)
		}
	default:
		cells = l.elementary(level, occurs, choice == 3 && times == 0)
	}
	if times > 0 {
		return repeat(cells, times)
	}
	return cells
}

// repeat gives the cells of a table from those of one element.
func repeat(element []cell, times int) (cells []cell) {
	for i := 1; i <= times; i++ {
		for _, c := range element {
			if name, inner, nested := strings.Cut(c.name, "("); nested {
				c.name = fmt.Sprintf("%s(%d,%s", name, i, inner)
			} else {
				c.name = fmt.Sprintf("%s(%d)", name, i)
			}
			cells = append(cells, c)
		}
	}
	return cells
}

func (l *layout) elementary(level int, occurs string, redefines bool) []cell {
	if redefines { // the program fills it through its second description
		hidden := l.nextName()
		l.line("%02d %s. %02d PIC X(40).", level, hidden, level+1)
		occurs = "REDEFINES " + hidden
	}
	c := cell{name: l.nextName()}
	l.line("%02d %s %s", level, c.name, occurs)
	l.line("    %s.", l.describe(&c))
	if c.text && l.IntN(3) == 0 {
		l.line("88 %s VALUE '.' 'A' THRU 'C'.", l.nextName())
	}
	return []cell{c}
}

// describe chooses the type of a cell, and returns its clauses.
func (l *layout) describe(c *cell) string {
	signed, usage, most := l.IntN(3) > 0, "", 38
	switch l.IntN(9) {
	case 0, 1:
		length := 1 + l.IntN(20)
		c.text, c.draw = true, func() (string, string) { return l.text(length) }
		return fmt.Sprintf("PIC X(%d)", length)
	case 2:
		c.draw = func() (string, string) { // eighths are exact
			value := strconv.FormatFloat(float64(l.IntN(16000)-8000)/8, 'f', -1, 64)
			return value, value
		}
		return pick(l, "COMP-1", "COMP-2")
	case 3:
		c.draw = func() (string, string) { return l.number(true, 7, 2) }
		return "PIC " + pick(l, "-ZZ,ZZ9.99", "+9(5).99", "$$$,$$9.99CR", "**,**9.99DB", "-(5)9.99", "Z(5).ZZ-", "++++++.++")
	case 4, 5:
		usage = pick(l, "COMP-3", "PACKED-DECIMAL")
	case 6:
		usage, most = pick(l, "COMP", "BINARY", "COMP-4", "COMP-5"), 18
	default:
		if signed {
			usage = pick(l, "", "SIGN LEADING", "SIGN LEADING SEPARATE", "SIGN TRAILING SEPARATE")
		}
	}
	digits := 1 + l.IntN(1+l.IntN(most))
	scale := l.IntN(digits + 1)
	picture := strings.ReplaceAll(fmt.Sprintf("9(%d)V9(%d)", digits-scale, scale), "9(0)", "")
	// GnuCOBOL 3.1 stores wrong values in a packed field whose picture has P.
	zoned := usage == "" || strings.HasPrefix(usage, "SIGN")
	if zeros := 1 + l.IntN(3); zoned && digits+zeros <= most && l.IntN(4) == 0 {
		scale, picture = -zeros, fmt.Sprintf("9(%d)P(%d)", digits, zeros)
		if l.IntN(2) == 0 {
			scale, picture = digits+zeros, fmt.Sprintf("VP(%d)9(%d)", zeros, digits)
		}
	}
	if signed {
		picture = "S" + picture
	}
	c.draw = func() (string, string) { return l.number(signed, digits, scale) }
	return "PIC " + picture + " " + usage
}

func (l *layout) text(length int) (literal, shown string) {
	const letters = `ABCxyz019   ,;"\/{}`
	value := make([]byte, 1+l.IntN(length))
	for i := range value {
		value[i] = letters[l.IntN(len(letters))]
	}
	return "'" + string(value) + "'", strings.TrimRight(string(value), " ")
}

// number draws up to some digits, times 10 to the power of -scale.
func (l *layout) number(signed bool, digits, scale int) (literal, shown string) {
	value := ""
	for range l.IntN(digits + 1) {
		value += pick(l, "0", "9", strconv.Itoa(l.IntN(10)))
	}
	negative := signed && strings.Trim(value, "0") != "" && l.IntN(2) == 0
	value = strings.Repeat("0", max(scale, 0)) + value + strings.Repeat("0", max(-scale, 0))
	point := len(value) - max(scale, 0)
	literal = strings.TrimLeft(value[:point], "0")
	shown = cmp.Or(literal, "0")
	if scale > 0 {
		literal, shown = literal+"."+value[point:], shown+"."+value[point:]
	} else {
		literal = shown
	}
	if negative {
		return "-" + literal, "-" + shown
	}
	return literal, shown
}

// record adds the statements that write one, and returns its row.
func (l *layout) record(program *strings.Builder) (row []string) {
	elements := l.IntN(mostElements + 1)
	for _, c := range l.cells {
		literal, shown := strconv.Itoa(elements), strconv.Itoa(elements)
		if c.draw != nil {
			literal, shown = c.draw()
		}
		if c.element > elements {
			shown = ""
		} else {
			fmt.Fprintf(program, "MOVE %s\nTO %s\n", literal, strings.ReplaceAll(c.name, ",", ", "))
		}
		row = append(row, shown)
	}
	fmt.Fprintf(program, "WRITE %s\n", l.name)
	return row
}

func TestTheViewsGiveBackWhatGnuCOBOLWrote(t *testing.T) {
	t.Parallel()
	const records = 4
	m, random := rig.New(t), rand.New(rand.NewPCG(*layoutSeed, 0))
	var selects, files, procedure strings.Builder
	want := map[*layout][][]string{}
	for i := range *layoutCount {
		l := newLayout(random, fmt.Sprint("R", i))
		m.Write(l.name+".cpy", l.copybook.String())
		fmt.Fprintf(&selects, "SELECT F%s ASSIGN TO '%[1]s'.\n", l.name)
		fmt.Fprintf(&files, "FD F%s. COPY '%[1]s.cpy'.\n", l.name)
		fmt.Fprintf(&procedure, "OPEN OUTPUT F%s\n", l.name)
		for range records {
			want[l] = append(want[l], l.record(&procedure))
		}
		fmt.Fprintf(&procedure, "CLOSE F%s.\n", l.name)
	}
	program := "PROGRAM-ID. WRITER.\nENVIRONMENT DIVISION. INPUT-OUTPUT SECTION. FILE-CONTROL.\n" + selects.String() +
		"DATA DIVISION. FILE SECTION.\n" + files.String() + "PROCEDURE DIVISION.\n" + procedure.String() + "STOP RUN."
	m.Write("writer.cob", "       "+strings.ReplaceAll(program, "\n", "\n       ")+"\n")
	m.Within(4*rig.Patience).Run("cobc", "-x", "-O0", "writer.cob").OK()
	m.Run("./writer").OK()

	for l, rows := range want {
		format := "fb"
		if l.counter != "" {
			format = "vb --rdw gnucobol"
		}
		what := l.copybook.String()
		require.Empty(t, m.Sh("dsfs alloc $1 --copybook $1.cpy --recfm "+format, l.name).Exits(0).Stderr, what)
		var names []string
		for _, c := range l.cells {
			names = append(names, c.name)
		}
		got, err := csv.NewReader(strings.NewReader(m.Read(".ctl/csv/" + l.name))).ReadAll()
		require.NoError(t, err)
		require.Equal(t, slices.Concat([][]string{names}, rows), got, what)
		require.Equal(t, rows, l.fromJSON(t, m.Read(".ctl/json/"+l.name)), what)
	}
}

// fromJSON gives the rows of a JSON view, whose text must be strings and whose numbers must not.
func (l *layout) fromJSON(t *testing.T, view string) (rows [][]string) {
	t.Helper()
	for line := range strings.Lines(view) {
		var object map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(line), &object))
		require.Len(t, object, len(l.cells))
		var row []string
		for _, c := range l.cells {
			value := ""
			if c.text {
				require.NoError(t, json.Unmarshal(object[c.name], &value))
			} else {
				value = string(bytes.TrimPrefix(object[c.name], []byte("null")))
			}
			row = append(row, value)
		}
		rows = append(rows, row)
	}
	return rows
}
