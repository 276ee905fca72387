package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"dsfs/dataset"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
)

// expand returns the datasets that a DD means: the one called name or, for
// GROUP(*), that group's generations, newest first.
func (s *Step) expand(dd ctl.DD, name string) (found []held, err error) {
	if !dd.All {
		return []held{{dd: dd, name: name}}, nil
	}
	limit := limitOf(s.mount.Path(name))
	if limit == 0 {
		return nil, fmt.Errorf("%s is not a generation data group; make it one with 'dsfs alloc --gdg --limit N'", ctl.Quote(name))
	}
	// The job holds the group, so the listing stays true. Any generation after
	// the newest is one that this job, or one around it, has yet to roll in.
	newest, err := s.mount.Newest(ctl.Text(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(s.mount.Path(name))
	sortGenerations(files)
	for _, file := range slices.Backward(files) {
		generation := path.Join(name, file.Name())
		if dataset.IsGeneration(file.Name()) && (len(found) > 0 || generation == newest) && len(found) < limit {
			found = append(found, held{dd: dd, name: generation})
		}
	}
	return found, withoutPath(err)
}

// pathOf returns the file through which the command reads a DD's datasets.
func (s *Step) pathOf(datasets []held, joined bool) (string, error) {
	if !joined {
		return s.mount.Path(datasets[0].name), nil
	}
	parts, err := s.parts(datasets)
	if err != nil {
		return "", err
	}
	file, definition, err := s.mount.Concatenate(parts)
	if err == nil {
		s.definitions = append(s.definitions, definition)
	}
	return file, err
}

// parts checks that datasets can be read as one, and says how to join them.
func (s *Step) parts(datasets []held) ([]ctl.Part, error) {
	parts := make([]ctl.Part, len(datasets))
	var first string
	var common record.Format
	for i, h := range datasets {
		parts[i].Name = ctl.Text(h.name)
		info, err := os.Stat(s.mount.Path(h.name))
		if err != nil {
			return nil, h.wrap(withoutPath(err))
		} else if !info.Mode().IsRegular() {
			return nil, h.wrap(errors.New("only regular files can be concatenated; for all of a group's generations, write 'GROUP(*)'"))
		}
		follows := first != ""
		f, err := s.format(h)
		switch {
		case err != nil:
			return nil, h.wrap(err)
		case f.RecFM == "" && info.Size() == 0:
			continue
		case !follows:
			first, common = h.name, f
		case !f.Agrees(common):
			return nil, h.wrap(fmt.Errorf("its format, %s, disagrees with that of %s, %s; if a label is wrong or missing, correct it with 'dsfs alloc'",
				f.Flags(), ctl.Quote(first), common.Flags()))
		}
		err = peek(s.mount, h.name, func(file *os.File, size int64) error {
			return s.join(&parts[i], h, io.NewSectionReader(file, 0, size), f, follows, i < len(datasets)-1)
		})
		if err != nil {
			return nil, h.wrap(err)
		}
	}
	return parts, nil
}

// join keeps the records of a part apart from those of its neighbours.
func (s *Step) join(part *ctl.Part, h held, data *io.SectionReader, f record.Format, follows, followed bool) error {
	size := data.Size()
	if f.RecFM != "" {
		size = record.DataSize(data, size, f)
		part.Trim = uint8(data.Size() - size)
	}
	if f.Fixed() { // a short record would shift all that follow it
		return record.Verify(data, data.Size(), f)
	} else if !f.Lines() {
		return nil
	}
	const sample, byteOrderMark = 64 << 10, "\ufeff"
	head, headErr := io.ReadAll(io.NewSectionReader(data, 0, int64(len(byteOrderMark))))
	tail, tailErr := io.ReadAll(io.NewSectionReader(data, max(size-sample, 0), min(size, sample)))
	if err := errors.Join(headErr, tailErr); err != nil || len(tail) == 0 {
		return err
	}
	marked := string(head) == byteOrderMark && f.CodePage.Page() == nil
	if marked && follows {
		part.Skip = uint8(len(head))
	}
	// Only a label can put a byte between two parts: any bytes may be a binary record.
	const remedy = "say what it holds with --dcb or 'dsfs alloc --recfm', which is text for lines"
	switch {
	case !followed || f.CodePage.EndsLine(tail[len(tail)-1]) || marked && size == int64(len(head)):
	case f.RecFM == record.Text:
		part.End = f.CodePage.Newline()
	case marked || bytes.IndexByte(tail, '\n') >= 0 && !slices.ContainsFunc(tail, isBinary):
		return errors.New("it has no record format, and if it is text its last line would run into the next part; " + remedy)
	default:
		s.warn(h.wrap(errors.New("it has no record format and no final newline, so the next part follows its last byte; " + remedy)))
	}
	return nil
}

// isBinary reports whether b is a control character that text does not have.
func isBinary(b byte) bool { return b < ' ' && (b < '\t' || b > '\r') && b != '\x1b' }
