package catalog

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
)

// prepare readies a job that has each of some datasets under the DD name IN.
func (m standIn) prepare(status dataset.Status, dcb string, names ...string) (_ *Step, warnings, err error) {
	var spec ctl.JobSpec
	var datasets []ctl.Text
	for _, name := range names {
		spec.DDs = append(spec.DDs, ctl.DD{Name: "IN", Status: status, Normal: dataset.Keep, Abnormal: dataset.Keep})
		datasets = append(datasets, ctl.Text(name))
	}
	r := Records{Check: true}
	if dcb != "" {
		r.DCBs, err = ParseDCBs([]string{"IN:" + dcb}, []string{"IN"})
		require.NoError(m.t, err)
	}
	m.write(".ctl/concat/new", "")
	s, err := r.Prepare(m.Mount, spec, datasets, func(err error) { warnings = errors.Join(warnings, err) })
	if err == nil {
		m.t.Cleanup(s.Close)
	}
	return s, warnings, err
}

// joined returns what the concatenation that was last defined would read as.
func (m standIn) joined() string {
	definition, err := os.ReadFile(m.Control("concat/new"))
	require.NoError(m.t, err)
	var parts []ctl.Part
	require.NoError(m.t, json.Unmarshal(definition, &parts))
	var text strings.Builder
	for _, part := range parts {
		data, err := os.ReadFile(m.Path(string(part.Name)))
		require.NoError(m.t, err)
		text.Write(data[part.Skip : len(data)-int(part.Trim)])
		if part.End != 0 {
			text.WriteByte(part.End)
		}
	}
	return text.String()
}

func TestOnlyAFormatPutsAByteBetweenParts(t *testing.T) {
	m := newStandIn(t)
	m.dataset("unended", "1\n2", "")
	m.dataset("marked", "\ufeff3\r\n", "")
	m.dataset("word", "4", "")
	m.dataset("empty", "", "")
	m.dataset("dos", "5\r\n\x1a", "text")
	m.dataset("dos-fixed", "67\x1a", "f,2")
	for _, c := range []struct{ names, dcb, want, warning string }{
		{"marked marked empty dos unended", "", "\ufeff3\r\n3\r\n5\r\n1\n2", ""},
		{"unended word word", "text", "1\n2\n4\n4", ""},
		{"word word", "f,1", "44", ""},
		{"word word", "", "44", "word: it has no record format and no final newline"},
		{"dos-fixed dos-fixed", "", "6767", ""},
	} {
		_, warnings, err := m.prepare(dataset.SHR, c.dcb, strings.Fields(c.names)...)
		require.NoError(t, err, c.names)
		assert.Equal(t, c.want, m.joined())
		if c.warning == "" {
			require.NoError(t, warnings)
		} else {
			require.ErrorContains(t, warnings, c.warning)
		}
	}
	_, _, err := m.prepare(dataset.SHR, "", "unended", "word")
	require.ErrorContains(t, err, "its last line would run into the next part")
}

func TestPartsThatDisagreeAreRefused(t *testing.T) {
	m := newStandIn(t)
	for name, format := range map[string]string{"f4": "f,4", "fb4": "fb,4", "f2": "f,2", "ebcdic": "f,4,037", "bare": "", "dir/f": ""} {
		m.dataset(name, "abcd", format)
	}
	m.dataset("short", "abcde", "f,4")
	for part, want := range map[string]string{
		"f2": "--lrecl 2, disagrees with that of f4", "ebcdic": "--codepage 037, disagrees", "bare": "disagrees", "short": "offset 4", "dir": "GROUP(*)",
	} {
		_, _, err := m.prepare(dataset.SHR, "", "f4", part)
		require.ErrorContains(t, err, "DD IN: "+part)
		require.ErrorContains(t, err, want)
	}
	_, _, err := m.prepare(dataset.SHR, "", "f4", "fb4")
	require.NoError(t, err)
}

func TestADCBLabelsOnlyAnEmptyOutput(t *testing.T) {
	m := newStandIn(t)
	require.NoError(t, m.alloc("out", Definition{Format: record.Format{CodePage: "1047"}, Copybook: source("01 A PIC X(4).")}))
	for _, c := range []struct {
		dcb, want string
		copybook  bool
	}{{"f,4", "--recfm f --lrecl 4 --codepage 1047", true}, {"fb,80", "--recfm fb --lrecl 80 --codepage 1047", false}} {
		_, _, err := m.prepare(dataset.New, c.dcb, "out")
		require.NoError(t, err)
		assert.Equal(t, c.want, m.format("out").Flags())
		assert.Equal(t, c.copybook, m.format("out").Copybook != "")
	}
	m.dataset("bare", "abcd", "")
	m.dataset("labelled", "abcd", "f,4")
	_, _, err := m.prepare(dataset.OLD, "f,2", "bare")
	require.NoError(t, err)
	assert.Zero(t, m.format("bare"))
	_, _, err = m.prepare(dataset.OLD, "f,2", "labelled")
	require.ErrorContains(t, err, "it has --recfm f --lrecl 4, but --dcb says")
	for dcb, want := range map[string]string{
		"X:fb,4": "no --dd", "fb,4": "NAME:RECFM", "A:fb": "need an lrecl", "A:vbs": "spanned", "A:fb,4,999": "choose one of 037", "A:fb,x": "not a number",
	} {
		_, err := ParseDCBs([]string{dcb}, []string{"A"})
		require.ErrorContains(t, err, want)
	}
}

func TestAJobThatLeavesAShortRecordFails(t *testing.T) {
	m := newStandIn(t)
	for format, whole := range map[string]string{"fb,5": "abcde", "vb": "\x00\x05\x00\x00a"} {
		m.dataset("f", whole, format)
		s, _, err := m.prepare(dataset.Mod, "", "f")
		require.NoError(t, err)
		assert.Equal(t, []string{"DD_IN=" + m.Path("f")}, s.Env())
		m.write("f", whole+whole+"\x1a")
		require.NoError(t, s.Verify(false))
		m.write("f", whole+"x")
		require.ErrorContains(t, s.Verify(false), "offset 5")
		_, _, err = m.prepare(dataset.SHR, "", "f")
		require.ErrorContains(t, err, "offset 5")
	}
}
