package catalog

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset"
	"dsfs/dataset/record"
)

func devicePaths(d *Devices) (paths []string) {
	for _, setting := range d.Env() {
		_, path, _ := strings.Cut(setting, "=")
		paths = append(paths, path)
	}
	return paths
}

func readDecksOf(input string, names ...string) (decks []string, err error) {
	r := Records{DCBs: map[string]record.Format{"SHORT": {RecFM: record.FB, LRecL: 3}, "LINES": {RecFM: record.Text}}}
	for _, name := range names {
		r.Devices = append(r.Devices, dataset.DeviceDD{Name: name, Device: dataset.InStream})
	}
	d, err := r.OpenDevices(strings.NewReader(input), nil)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	for _, path := range devicePaths(d) {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		decks = append(decks, string(data))
	}
	return decks, nil
}

func TestInStreamDataAsPeopleSaveIt(t *testing.T) {
	for _, input := range []string{"A\n\nB\n", "A\n\nB", "\ufeffA\r\n\r\nB\r\n", "A\n\nB\n/*\n", "A\r\n\r\nB\r\n/*  \r\n\r\n"} {
		decks, err := readDecksOf(input, "SHORT")
		require.NoError(t, err)
		assert.Equal(t, []string{"A     B  "}, decks, "%q", input)
	}
	decks, err := readDecksOf("A\n/*\n/*\n/* a comment */\n", "CARDS", "SHORT", "LINES")
	require.NoError(t, err)
	assert.Equal(t, []string{"A" + strings.Repeat(" ", 79), "", "/* a comment */\n"}, decks)
}

func TestBadInStreamData(t *testing.T) {
	for input, want := range map[string]string{"A\nLONG\n": "record 2", "A\n/*\nB\n": "has 2 parts", "A\rB": "carriage returns"} {
		_, err := readDecksOf(input, "SHORT")
		require.ErrorContains(t, err, want)
	}
}

func TestSysoutLosesNothingToASecondOpen(t *testing.T) {
	for want, f := range map[string]record.Format{"ab  cd\xff": {}, "ab\ncd\xff": {RecFM: record.FB, LRecL: 4}} {
		var out bytes.Buffer
		r := Records{Devices: []dataset.DeviceDD{{Name: "P", Device: dataset.SysOut}}, DCBs: map[string]record.Format{"P": f}}
		d, err := r.OpenDevices(nil, &out)
		require.NoError(t, err)
		for _, part := range []string{"ab ", " cd\xff"} {
			require.NoError(t, os.WriteFile(devicePaths(d)[0], []byte(part), 0o644))
		}
		require.NoError(t, d.Close())
		assert.Equal(t, want, out.String())
	}
}

func TestSysoutThatCannotBeWrittenIsAnError(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer full.Close()
	d, err := Records{Devices: []dataset.DeviceDD{{Name: "P", Device: dataset.SysOut}}}.OpenDevices(nil, full)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(devicePaths(d)[0], bytes.Repeat([]byte("line\n"), 100_000), 0o644))
	require.ErrorContains(t, d.Close(), "DD P")
}
