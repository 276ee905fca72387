package record

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkSplit cuts a file of 80-byte records into 1 MiB pieces and sends
// them down a pipe, as a transform does. x-lines is the time taken over that
// for lines.
func BenchmarkSplit(b *testing.B) {
	line := append(bytes.Repeat([]byte("x"), 79), '\n')
	text := benchFile(b, line)
	zos, gnucobol := Format{RecFM: VB}, Format{RecFM: VB, RDW: GnuCOBOL}
	for _, c := range []struct {
		name   string
		format Format
		record []byte
	}{
		{"fixed", Format{RecFM: FB, LRecL: 80}, line},
		{"zos", zos, withRDW(zos, line[4:])},
		{"gnucobol", gnucobol, withRDW(gnucobol, line[4:])},
		{"csv", Format{RecFM: CSV}, append([]byte(`1,"a, b",`), line[9:]...)},
	} {
		b.Run(c.name, func(b *testing.B) {
			file := benchFile(b, c.record)
			var own, peer time.Duration
			for b.Loop() {
				own += timeSplit(b, file, c.format)
				peer += timeSplit(b, text, Format{})
			}
			b.ReportMetric(float64(own)/float64(b.N), "ns/op")
			b.ReportMetric(float64(own)/float64(peer), "x-lines")
		})
	}
}

const benchRecords = 800_000

func benchFile(b *testing.B, record []byte) *os.File {
	b.Helper()
	path := filepath.Join(b.TempDir(), "in")
	require.NoError(b, os.WriteFile(path, bytes.Repeat(record, benchRecords), 0o600))
	file, err := os.Open(path)
	require.NoError(b, err)
	b.Cleanup(func() { file.Close() })
	return file
}

func timeSplit(b *testing.B, file *os.File, f Format) time.Duration {
	b.Helper()
	out, in, err := os.Pipe()
	require.NoError(b, err)
	defer in.Close()
	go func() {
		defer out.Close()
		_, _ = io.Copy(io.Discard, out)
	}()
	start := time.Now()
	s, err := NewSplitter(file, 80*benchRecords, f)
	require.NoError(b, err)
	for {
		r, err := s.Next(1 << 20)
		if err == io.EOF {
			return time.Since(start)
		}
		require.NoError(b, err)
		_, err = io.Copy(in, io.NewSectionReader(file, r.Offset, r.Length))
		require.NoError(b, err)
	}
}
