package speed_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/enq"
)

// handOffs fills a table, half with holds and half with the queue for one name.
// Its work releases that name, which grants the next, and queues again, many times.
func handOffs(b *testing.B, size int) func() {
	b.Helper()
	request := func(name string, mode enq.Mode) enq.Request {
		return enq.Request{Claims: []enq.Claim{{Resource: enq.Resource{QName: enq.DatasetQName, RName: name}, Mode: mode}}}
	}
	m, hot := new(enq.Manager), request("dir/hot", enq.Exclusive)
	line := make([]*enq.Enqueue, size/2)
	for i := range line {
		_, err := m.Submit(request(fmt.Sprint("dir/", i), enq.Shared))
		require.NoError(b, err)
		line[i], err = m.Submit(hot)
		require.NoError(b, err)
	}
	return func() {
		for i := range 500_000 {
			next := &line[i%len(line)]
			(*next).Release()
			var err error
			*next, err = m.Submit(hot)
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkEnqTableOf100000Vs10(b *testing.B) {
	rig.Compare(b, handOffs(b, 100_000), handOffs(b, 10))
}
