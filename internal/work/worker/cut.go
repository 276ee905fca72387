package worker

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"path"
	"strings"

	"dsfs/dataset/record"
)

// fastqLines is how many lines a record of FASTQ has.
const fastqLines = 4

// A cutter returns the next piece, of about size bytes. After the last it returns io.EOF.
type cutter func(size int64) (record.Range, error)

// keepRecordsWhole returns a cutter that cuts where the splitter does, but not within a
// record of several lines. Without a flag it still knows CSV and FASTQ. To mistake an
// input for those does no harm, since it is only cut at fewer of its line ends.
func (s *split) keepRecordsWhole(lines splitter) cutter {
	t := s.Recipe.Transform
	file, isFile := lines.(*record.Splitter)
	switch extension := strings.ToLower(path.Ext(string(s.Item.Input))); {
	case t.LinesPerRecord > 0:
		return (&lineGroups{splitter: lines, input: s.input, format: s.syntax.Format, size: t.LinesPerRecord, strict: true}).next
	case !s.syntax.Lines() || s.syntax.CodePage.EBCDIC():
		return lines.Next
	case isFile && (extension == ".csv" || extension == ".tsv"):
		return s.rowsOrLines(file)
	}
	return (&lineGroups{splitter: lines, input: s.input, format: s.syntax.Format, start: s.header.End()}).next
}

// rowsOrLines cuts between CSV rows, or from where the quoting is not CSV's between lines.
func (s *split) rowsOrLines(lines *record.Splitter) cutter {
	rows, failed := record.NewSplitter(s.input, s.inStamp.Size, record.Format{RecFM: record.CSV})
	at := max(s.header.End(), s.from.Input)
	return func(size int64) (next record.Range, err error) {
		if failed == nil {
			rows.SkipTo(at)
			next, failed = rows.Next(size)
		}
		if failed != nil {
			lines.SkipTo(at)
			next, err = lines.Next(size)
		}
		at = next.End()
		return next, err
	}
}

// lineGroups cuts only after a multiple of some number of lines.
type lineGroups struct {
	splitter
	input  io.ReaderAt
	format record.Format
	// size is that number. If it is 0, the first cut chooses it from the text at start.
	size, start int64
	// strict refuses an input that ends within a group.
	strict bool
}

func (g *lineGroups) next(size int64) (record.Range, error) {
	piece, err := g.Next(size)
	if g.size == 0 {
		g.size = linesPerRecordAt(g.input, g.start)
	}
	if err != nil || g.size == 1 {
		return piece, err
	}
	count, err := g.count(piece)
	if err != nil || count%g.size == 0 {
		return piece, err
	}
	rest, err := g.Take(g.size - count%g.size)
	piece.Length += rest.Length
	if err != nil || !g.strict {
		return piece, err
	}
	more, err := g.count(rest)
	if err != nil || (count+more)%g.size == 0 {
		return piece, err
	}
	return piece, g.checkEnd(piece, count+more)
}

func (g *lineGroups) section(r record.Range) *io.SectionReader {
	return io.NewSectionReader(g.input, r.Offset, r.Length)
}

func (g *lineGroups) count(r record.Range) (int64, error) {
	return record.Count(g.section(r), r.Length, g.format)
}

// checkEnd refuses the last piece, which has count lines, unless those that are left
// over from its last whole record are blank.
func (g *lineGroups) checkEnd(piece record.Range, count int64) error {
	extra := count % g.size
	whole, err := record.Syntax{Format: g.format}.HeaderEnd(g.section(piece), piece.Length, count-extra)
	if err != nil {
		return err
	}
	tail, err := io.ReadAll(io.NewSectionReader(g.section(piece), whole, bufferSize))
	if err != nil || int64(len(tail)) == piece.Length-whole && len(bytes.TrimSpace(tail)) == 0 {
		return err
	}
	return incurable{fmt.Errorf("offset %d: the last record has only %d of its %d lines; "+
		"check --lines-per-record and --header, and look for a blank line or a missing end", piece.Offset+whole, extra, g.size)}
}

// linesPerRecordAt returns fastqLines if the text at an offset starts as FASTQ does, and
// otherwise 1.
func linesPerRecordAt(input io.ReaderAt, offset int64) int64 {
	// A read of a sequencer can be millions of bases long.
	const longest = 16 << 20
	lines := bufio.NewScanner(io.NewSectionReader(input, offset, longest))
	lines.Buffer(nil, longest)
	for _, start := range []string{"@", "", "+"} {
		if !lines.Scan() || !bytes.HasPrefix(bytes.TrimPrefix(lines.Bytes(), []byte("\xef\xbb\xbf")), []byte(start)) {
			return 1
		}
	}
	return fastqLines
}
