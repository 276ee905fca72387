package enq_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"dsfs/enq"
)

func claim(name string, mode enq.Mode) []enq.Claim {
	return []enq.Claim{{Resource: enq.Resource{QName: enq.DatasetQName, RName: name}, Mode: mode}}
}

// A hold on a directory covers what lies beneath it. Others can refuse to
// wait, or wait for a time.
func Example() {
	var m enq.Manager
	backup, err := m.Obtain(context.Background(), enq.Request{Claims: claim("payroll", enq.Shared)})
	if err != nil {
		log.Fatal(err)
	}
	update := enq.Request{Claims: claim("payroll/master", enq.Exclusive)}

	_, err = m.TryObtain(update)
	fmt.Println(err)

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	_, err = m.Obtain(ctx, update)
	fmt.Println(err)

	backup.Release()
	fmt.Println(m.Test(update))
	// Output:
	// resource is busy
	// context deadline exceeded
	// <nil>
}

// A job's own steps pass the outsiders that wait for the job.
func Example_inside() {
	var m enq.Manager
	master := claim("master", enq.Exclusive)
	job, _ := m.Submit(enq.Request{Token: "job", Claims: master})
	inJob := enq.Relations{Inside: []enq.Token{job.Token()}}
	_, _ = m.Submit(enq.Request{Token: "outsider", Claims: master})
	_, _ = m.Submit(enq.Request{Token: "step1", Claims: master, Relations: inJob})
	_, _ = m.Submit(enq.Request{Token: "step2", Claims: master, Relations: inJob})

	for _, row := range m.Snapshot().Rows {
		fmt.Println(row.Token, row.Held, row.BlockedBy)
	}
	// Output:
	// job true []
	// step1 true []
	// step2 false [step1]
	// outsider false [job step1 step2]
}

// Two owners each hold what the other wants.
func ExampleEnqueue_Deadlock() {
	var m enq.Manager
	keeps := func(hold enq.Token) enq.Relations {
		return enq.Relations{Pins: []enq.Pin{{Hold: hold, Certain: true}}}
	}
	_, _ = m.Submit(enq.Request{Token: "has-a", Claims: claim("a", enq.Exclusive)})
	_, _ = m.Submit(enq.Request{Token: "has-b", Claims: claim("b", enq.Exclusive)})
	_, _ = m.Submit(enq.Request{Token: "wants-b", Claims: claim("b", enq.Exclusive), Relations: keeps("has-a")})
	last, _ := m.Submit(enq.Request{Token: "wants-a", Claims: claim("a", enq.Exclusive), Relations: keeps("has-b")})

	fmt.Println(*last.Deadlock())
	// Output: {[wants-a has-a wants-b has-b] true}
}
