package keeper

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
)

// These variables are how one release starts the next, so they never change.
const (
	// memoryEnv has the descriptor of the records.
	memoryEnv = "_DSFS_RECORDS"
	// nameEnv and scoreEnv have the daemon's name and its oom_score_adj.
	nameEnv, scoreEnv = "_DSFS_NAME", "_DSFS_OOM_SCORE"
	// reportEnv has a descriptor on which the new binary of an upgrade writes
	// accepted, once it has a keeper, or else why it cannot take over.
	reportEnv = "_DSFS_REPORT"
	accepted  = "accepted"
	// trialEnv is set if the binary is only to say, on standard output, whether it could take over.
	trialEnv = "_DSFS_TRIAL"
)

const (
	// maxFailures is how many daemons in a row may die before they are of use.
	maxFailures = 5
	// maxBrief is how many in a row may serve for less than brief.
	maxBrief, brief = 1000, time.Second
	// acceptPatience is how long the new binary of an upgrade has to start.
	acceptPatience = 10 * time.Second
)

// Summoned reports whether a keeper has run this program.
func Summoned() bool { return os.Getenv(memoryEnv) != "" }

// A Succession is a mount that this process is to take over.
type Succession struct {
	Memory *handover.Memory
	Keeper *Keeper
	// Crashed is set if the last daemon did not end on purpose.
	Crashed bool
	// Upgraded is set if this is the new binary of an upgrade.
	Upgraded bool
	// Refusal is why the new binary of an upgrade has not taken over, or nil.
	Refusal error
}

// Succeed readies this process to take over, and gives it a keeper. It returns nil and
// no error if the new binary of an upgrade has taken over instead.
func Succeed() (s *Succession, err error) {
	fd, _ := strconv.Atoi(takeEnv(memoryEnv)) // 0 does not have the records
	if takeEnv(trialEnv) != "" {
		return nil, passTrial(fd)
	}
	// An exec by descriptor gives a process a number for a name, and only the keeper is to be spared.
	_ = os.WriteFile("/proc/self/comm", []byte(takeEnv(nameEnv)), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte(takeEnv(scoreEnv)), 0)
	report, _ := strconv.Atoi(takeEnv(reportEnv))
	if report != 0 {
		unix.CloseOnExec(report)
		defer func() { answer(report, err) }()
	}
	m, err := handover.Open(fd)
	if err != nil {
		return nil, err
	}
	shared := m.Shared()
	awaitEnd(shared)
	s = &Succession{Memory: m, Crashed: shared.Orderly.Load() == 0, Upgraded: report != 0}
	if wanted := shared.Wanted.Swap(0); wanted != 0 {
		s.Refusal = delegate(m, int(wanted))
		if s.Refusal == nil {
			return nil, nil
		}
	}
	if shared.Failures.Add(1) > maxFailures {
		return nil, fmt.Errorf("%d daemons in a row have died as they took over, so the mount is left dead; read the log, and mount it again", maxFailures)
	}
	if shared.Brief.Add(1) > maxBrief {
		return nil, fmt.Errorf("%d daemons in a row have died within %v, so the mount is left dead; read the log, and mount it again", maxBrief, brief)
	}
	shared.Orderly.Store(0)
	if err := m.InheritDescriptors(); err != nil {
		return nil, err
	}
	m.Claim(int(shared.Program.Load()))
	m.InheritCallers()
	s.Keeper, err = Start(m)
	if err != nil {
		return nil, err
	}
	m.Recover()
	return s, nil
}

// Complete notes that this process has taken over, so that the keeper runs its binary next.
func (s *Succession) Complete() error {
	shared := s.Memory.Shared()
	shared.Failures.Store(0)
	time.AfterFunc(brief, func() { shared.Brief.Store(0) })
	shared.Takeovers.Add(1)
	if s.Upgraded {
		shared.Upgrades.Add(1)
	}
	return Vouch(s.Memory)
}

func takeEnv(name string) string {
	defer os.Unsetenv(name)
	return os.Getenv(name)
}

// answer tells the old binary whether this one takes over. If so, it returns once that
// has let go of the descriptors, since a file that the daemon closes must really close.
func answer(report int, failure error) {
	socket := os.NewFile(uintptr(report), "report")
	defer socket.Close()
	// These fail only if the old binary has gone.
	if failure != nil {
		_, _ = socket.WriteString(failure.Error())
		return
	}
	_, _ = socket.WriteString(accepted)
	_, _ = io.Copy(io.Discard, socket)
}

// awaitEnd returns once the last daemon can change nothing more. A thread that is killed
// first finishes its system call, such as a large write.
func awaitEnd(shared *handover.Shared) {
	last := proc.ID{PID: int(shared.Daemon.Load()), Start: shared.DaemonStart.Load()}
	for start := time.Now(); isAtWork(last, shared, time.Since(start)); {
		time.Sleep(min(time.Since(start)/4+100*time.Microsecond, grace))
	}
}

func isAtWork(daemon proc.ID, shared *handover.Shared, waited time.Duration) bool {
	if !proc.Usable() { // it cannot be told from a zombie
		return unix.Kill(daemon.PID, 0) == nil && waited < time.Second
	}
	if st, err := proc.ReadStat(daemon.PID); err != nil || st.ID != daemon {
		return false
	}
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(daemon.PID) + "/task") // it may have gone by now
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		if st, err := proc.ReadStat(tid); err == nil && st.State != 'Z' && st.State != 'X' && !shared.IsCaller(tid) {
			return true
		}
	}
	return false
}
