package copybook

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"dsfs/dataset/record"
)

// The stored form of a copybook is one of these, and then its compressed text in
// base 64, or the digest of its text.
const inlinePrefix, digestPrefix = "gzip:", "sha256:"

// Stored returns the value for record.Format.Copybook. If the copybook is too long
// for that, the value only names it, and shelved is the text to keep under its Digest.
func (c *Copybook) Stored() (value string, shelved []byte) {
	var packed bytes.Buffer
	// Neither a valid level nor a buffer can fail.
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = io.WriteString(w, c.text)
	_ = w.Close()
	value = inlinePrefix + base64.StdEncoding.EncodeToString(packed.Bytes())
	if len(value) <= record.MaxCopybook {
		return value, nil
	}
	return digestPrefix + Digest([]byte(c.text)), []byte(c.text)
}

// Digest returns the name under which a text is shelved.
func Digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// IsDigest reports whether Digest could return name.
func IsDigest(name string) bool {
	return len(name) == 2*sha256.Size && strings.Trim(name, "0123456789abcdef") == ""
}

// A Shelf returns the text that has a Digest.
type Shelf func(digest string) ([]byte, error)

// ErrNone is the error for a format with no copybook.
var ErrNone = errors.New("it has no copybook; give it one with 'dsfs alloc --copybook FILE'")

// Load returns the copybook of a format.
func Load(f record.Format, shelf Shelf) (*Copybook, error) {
	if f.Copybook == "" {
		return nil, ErrNone
	}
	text, err := storedText(f.Copybook, shelf)
	if err != nil {
		return nil, fmt.Errorf("its copybook cannot be read: %w; give it again with 'dsfs alloc --copybook FILE'", err)
	}
	c, err := Parse(text, f.CodePage)
	if err != nil {
		return nil, fmt.Errorf("its copybook: %w", err)
	}
	return c, nil
}

func storedText(value string, shelf Shelf) ([]byte, error) {
	if digest, ok := strings.CutPrefix(value, digestPrefix); ok && IsDigest(digest) {
		text, err := shelf(digest)
		if err != nil || Digest(text) != digest {
			return nil, errors.New("it is too long for an attribute, and this mount has no sound copy of it")
		}
		return text, nil
	}
	r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(strings.TrimPrefix(value, inlinePrefix))))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, MaxSource+1))
}
