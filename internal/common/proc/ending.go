package proc

import (
	"bytes"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An Ending says whether a thread is exiting, and how. A thread that closes its
// files because it exits has one by then.
type Ending struct {
	Exiting bool
	// Status reads as a normal exit if the process may not be inspected.
	Status syscall.WaitStatus
}

// Failed reports whether the thread dies of a signal, or exits with a status other than 0.
func (e Ending) Failed() bool { return e.Exiting && e.Status != 0 }

// String completes a sentence about the thread's process.
func (e Ending) String() string {
	switch {
	case !e.Exiting:
		return "is running"
	case e.Status.Signaled():
		return "was killed by " + unix.SignalName(e.Status.Signal())
	}
	return fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
}

// ReadEnding describes a thread that is closing a file.
func ReadEnding(tid int) Ending {
	// During an exec, older kernels close files under a lock that this read needs.
	const patience = time.Second
	answer := make(chan Ending, 1)
	go func() {
		var buf [1024]byte
		data, _ := readFile(statPath(tid), buf[:0]) // an unknown thread is not seen to exit
		answer <- parseEnding(data)
	}()
	select {
	case ending := <-answer:
		return ending
	case <-time.After(patience):
	}
	// If the whole daemon was paused, the time is up though the read has not had its turn.
	select {
	case ending := <-answer:
		return ending
	case <-time.After(patience / 10):
		return Ending{}
	}
}

func parseEnding(stat []byte) Ending {
	// Fields are numbered as in proc_pid_stat(5), where the first after the name is 3.
	const flags, exitCode, pfExiting = 9 - 3, 52 - 3, 0x4
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= exitCode || number(fields[flags], 10)&pfExiting == 0 {
		return Ending{}
	}
	return Ending{Exiting: true, Status: syscall.WaitStatus(number(fields[exitCode], 10))}
}
