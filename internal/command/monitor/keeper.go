package monitor

import (
	"fmt"
	"strconv"
	"time"
)

// A daemon that has lost its keeper starts another within keeperTries pauses, unless it cannot.
const keeperTries, keeperPause = 10, 50 * time.Millisecond

// Takeovers says how often a mount's daemon has been replaced. That needs no one's help.
type Takeovers struct {
	Count    int `json:"count"`
	Upgrades int `json:"upgrades"`
	// Last is the time and cause of the latest.
	Last string `json:"last"`
}

func (t Takeovers) String() string {
	return fmt.Sprintf("takeovers: %d (upgrades: %d); the last: %s", t.Count, t.Upgrades, t.Last)
}

// AskKeeper reads a mount's status. It is a problem if the mount would die with its daemon.
func AskKeeper(read func() (map[string]string, error)) (t Takeovers, problems []Problem, err error) {
	status, err := read()
	for try := 0; err == nil && status["keeper_pid"] == "0" && try < keeperTries; try++ {
		time.Sleep(keeperPause)
		status, err = read()
	}
	if err != nil {
		return t, nil, err
	}
	t.Count, _ = strconv.Atoi(status["takeovers"]) // a daemon that does not say has had none
	t.Upgrades, _ = strconv.Atoi(status["upgrades"])
	t.Last = status["last_takeover"]
	const noKeeper = "the mount has no keeper, so it will not outlive its daemon; "
	switch status["keeper_pid"] {
	case "":
		problems = []Problem{{NoKeeper, noKeeper + "that is from an older dsfs, so unmount it and mount it again"}}
	case "0":
		problems = []Problem{{NoKeeper, noKeeper + "the daemon's log has the cause: .ctl/log, unless the mount logs elsewhere"}}
	}
	return t, problems, nil
}
