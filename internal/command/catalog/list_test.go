package catalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTableOfAListing(t *testing.T) {
	m := newStandIn(t)
	m.dataset("d/two\nlines", "a\r\n\r\nb\x1a", "")
	m.dataset("d/binary", "\n\x00\n", "")
	m.dataset("d/indexed", ("twelve bytes\x62\x31\x05\x00" + strings.Repeat("\n", 512))[:512], "fb,8")
	m.dataset("d/fixed", "abcdef", "fb,2")
	m.dataset("d/short", "abcdef", "f,4")
	m.dataset("d/raw", "abcdef", "u")
	m.write("d/dir/f", "")
	require.NoError(t, m.alloc("d/g", Definition{Format: m.parse("vb"), Limit: 3}))
	m.write("d/g/G0001V00", "")
	t.Chdir(m.Path("d"))

	entries, err := List(m.Mount, nil, true)
	require.NoError(t, err)
	var table strings.Builder
	require.NoError(t, WriteTable(&table, entries))
	assert.Equal(t, `NAME          TYPE       RECFM  LRECL  RDW  SIZE  RECORDS  HOLDERS
binary        file       text   -      -    3     -        -
dir           directory  -      -      -    -     -        -
fixed         file       fb     2      -    6     3        -
g             gdg:1/3    vb     -      zos  -     -        -
indexed       file       fb     8      -    512   -        -
raw           file       u      -      -    6     -        -
short         file       f      4      -    6     ?        -
"two\nlines"  file       text   -      -    7     3        -
`, table.String())

	entries, err = List(m.Mount, []string{"missing", "g", "two\nlines"}, false)
	require.ErrorContains(t, err, "missing: no such file")
	require.Len(t, entries, 3)
	assert.Nil(t, entries[2].Records)
}

func TestTheTableOfALayout(t *testing.T) {
	m := newStandIn(t)
	t.Chdir(m.Root)
	m.write("plain", "")
	require.NoError(t, m.alloc("f", Definition{Copybook: source("01 R. 05 A PIC XX OCCURS 2. 05 PIC X. 05 B PIC S9V9 COMP-3. 05 C COMP-2.")}))
	entries, err := List(m.Mount, []string{"f", "plain"}, false)
	require.NoError(t, err)
	require.NoError(t, AddFields(m.Mount, entries))
	var table strings.Builder
	require.NoError(t, WriteFields(&table, entries))
	assert.Equal(t, `NAME  FIELD  OFFSET  LENGTH  TYPE    PICTURE
f     A(1)   0       2       text    XX
f     A(2)   2       2       text    XX
f     B      5       2       packed  S9V9
f     C      7       8       float   -
`, table.String())
	require.ErrorContains(t, AddFields(m.Mount, entries[1:]), "plain: it has no copybook")
}
