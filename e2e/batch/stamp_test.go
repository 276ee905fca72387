package batch

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/stamp"
)

func TestAStampFollowsTheContent(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, size := range []int{100, 1 << 20} {
		name := fmt.Sprint("f", size)
		after := func(script string) stamp.Stamp {
			m.Sh(script, name, fmt.Sprint(size)).OK()
			s, err := stamp.At(m.Path(name))
			require.NoError(t, err)
			return s
		}
		first := after(`head -c $2 /dev/urandom >$1; touch -d 2020-01-01 $1`)
		assert.Equal(t, first, after(`chmod 600 $1; mv $1 x; ln x $1; rm x; : <>$1`), "nothing was written")
		assert.Equal(t, first, after(`! dsfs run --dd F:old,keep,restore=$1 -- sh -c 'echo bad >$DD_F; false'`), "it was restored")

		hidden := after(`printf changed | dd of=$1 bs=1 seek=50 conv=notrunc; touch -d 2020-01-01 $1`)
		assert.Equal(t, [2]int64{first.Size, first.Modified}, [2]int64{hidden.Size, hidden.Modified})
		assert.NotEqual(t, first, hidden)
		assert.NotEqual(t, hidden, after(`cp -a $1 x; printf another | dd of=x conv=notrunc; touch -r $1 x; mv x $1`))
	}
}
