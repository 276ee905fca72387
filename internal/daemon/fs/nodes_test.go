package fs

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANodeIsSmall(t *testing.T) { assert.LessOrEqual(t, int(unsafe.Sizeof(node{})), 256) }

func TestTheShortFormOfWhereaboutsAnswersAsTheFullOne(t *testing.T) {
	random, table, dir := rand.New(rand.NewPCG(1, 2)), new(nodeTable), new(node)
	for range 2000 {
		short, full := new(node), new(fullWhereabouts)
		for range 6 {
			at, tid := place{dir, string(rune('a' + random.IntN(2)))}, 1+random.IntN(2)
			linked, volatile := random.IntN(6) == 0, random.IntN(2) == 0
			if !linked {
				full.places = nil
			}
			full.places = append(slices.DeleteFunc(full.places, func(p place) bool { return p == at }), at)
			require.Equal(t, full.history.record(at, tid, linked || volatile), short.foundAt(at, tid, linked, volatile))
			if random.IntN(8) == 0 { // as a rename does
				for _, w := range []*fullWhereabouts{full, short.expand()} {
					w.places = []place{{dir, "renamed"}}
					w.history.follow(time.Now().Add(time.Hour))
				}
			}
			require.Equal(t, full.places, short.places())
			for tid := range 3 {
				require.Equal(t, table.placeOf(&node{whereabouts: whereabouts{more: full}}, tid), table.placeOf(short, tid))
			}
		}
	}
}
