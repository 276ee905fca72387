package sysplex

import (
	"fmt"
	"net/url"
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// keys is the prefix of one sysplex's keys.
type keys string

func keysOf(sysplex string) keys { return keys("/dsfs/" + url.PathEscape(sysplex) + "/") }

func (k keys) identity() string { return string(k) + "identity" }
func (k keys) table() string    { return string(k) + "table/" }
func (k keys) members() string  { return k.table() + "members/" }
func (k keys) counter() string  { return k.table() + "appends" }
func (k keys) log() string      { return k.table() + "log/" }

func (k keys) member(system string) string { return k.members() + system }

func (k keys) cursor(id clientv3.LeaseID) string { return fmt.Sprintf("%scursors/%x", k, id) }

// writer is the prefix of a lease's entries.
func (k keys) writer(id clientv3.LeaseID) string { return fmt.Sprintf("%s%x/", k.log(), id) }

func (k keys) entry(id clientv3.LeaseID, n int64, of kind) string {
	return fmt.Sprintf("%s%016x%s", k.writer(id), n, of)
}

// A kind is the suffix of an entry's key.
type kind string

const (
	kindOps        kind = ".ops"
	kindCheckpoint kind = ".checkpoint"
	// kindPart continues in its writer's next entry.
	kindPart kind = ".part"
	// kindVoid ends a message that a dead daemon may have begun, so that it says nothing.
	kindVoid kind = ".void"
)

func parseEntry(key []byte) (writer string, of kind) {
	writer, name := path.Split(string(key))
	return writer, kind(path.Ext(name))
}
