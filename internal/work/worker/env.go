package worker

import (
	"slices"
	"strings"

	"dsfs/internal/common/wire"
)

// The variables through which a task learns where it runs.
const (
	EnvQueue     = "DSFS_QUEUE"
	EnvItem      = "DSFS_ITEM"
	EnvWorker    = "DSFS_WORKER"
	EnvWorkerDir = "DSFS_WORKER_DIR"
	EnvResult    = "DSFS_RESULT"
	EnvInput     = "DSFS_INPUT"
	EnvSettings  = "DSFS_ENV"
)

// environ returns a recipe's environment without the variables of any item
// that it was queued from.
func environ(recipe *wire.Recipe) []string {
	own := []string{EnvQueue, EnvItem, EnvWorker, EnvWorkerDir, EnvResult, EnvInput, EnvSettings}
	return slices.DeleteFunc(strings.Split(string(recipe.Env), "\x00"), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return name == "" || slices.Contains(own, name)
	})
}
