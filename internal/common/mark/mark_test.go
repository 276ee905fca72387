package mark

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAMarkLastsAsLongAsItsContent(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "f"))
	require.NoError(t, err)
	defer file.Close()
	fd := int(file.Fd())
	stat := func() *unix.Stat_t {
		var st unix.Stat_t
		require.NoError(t, unix.Fstat(fd, &st))
		return &st
	}
	assert.Nil(t, Of(fd, stat()))

	m := &Mark{Kind: Incomplete, Content: ContentOf(stat()), Time: time.Now().UTC(), PID: 7, Program: "\xff\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01\x01", Signal: "SIGKILL"}
	require.NoError(t, Set(fd, m))
	assert.Equal(t, m, Of(fd, stat()))
	assert.Equal(t, m, At(file.Name()))
	pathOnly, err := unix.Open(file.Name(), unix.O_PATH|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(pathOnly)
	assert.Equal(t, m, Of(pathOnly, stat()))

	_, err = file.WriteString("mended")
	require.NoError(t, err)
	assert.Nil(t, Of(fd, stat()))
	Clear(fd)
	assert.Nil(t, At(file.Name()))
	require.NoError(t, unix.Fsetxattr(fd, Attr, []byte("{damaged"), 0))
	assert.Nil(t, Of(fd, stat()))
}

func TestWhichReadersAreRefused(t *testing.T) {
	end := time.Now()
	before, after := end.Add(-time.Second), end.Add(time.Second)
	fresh, emptied := &Mark{Kind: Incomplete, Time: end}, &Mark{Kind: Incomplete, Time: end, Emptied: true}
	assert.True(t, fresh.Refuses(before))
	assert.False(t, fresh.Refuses(after))
	assert.True(t, emptied.Refuses(after))
	assert.False(t, (*Mark)(nil).Refuses(before))
	assert.False(t, (&Mark{Kind: Restored, Time: end}).Refuses(before))
}

func TestRefusalGivesTheCauseAndTheRemedies(t *testing.T) {
	err := (&Mark{PID: 7, Program: "a\nb", Signal: "SIGSEGV"}).Refusal("/srv", "my file")
	require.ErrorIs(t, err, syscall.EOWNERDEAD)
	assert.EqualError(t, err, `"my file" is incomplete, since pid 7 (a\nb) was killed by SIGSEGV while writing it; `+
		`write it again, accept it as it is (touch '/srv/my file'), or look at it (cat '/srv/.ctl/peek/my file')`)
}
