package ctl

import (
	"time"

	"dsfs/dataset"
	"dsfs/internal/common/fault"
)

// JobFile is the control file through which jobs are run. One open is one
// job: the client writes Messages and reads Replies, a line of JSON each.
const JobFile = "job"

// MaxMessage is the size limit of a Message, in bytes.
const MaxMessage = 8 << 20

// A Message asks one thing of the daemon. Exactly one field is set.
type Message struct {
	Start   *JobSpec `json:"start,omitempty"`
	Adopt   *Adopt   `json:"adopt,omitempty"`
	Publish *Publish `json:"publish,omitempty"`
	End     *End     `json:"end,omitempty"`
	// Census asks the daemon to note the present children of the job's anchor,
	// which it kills if the job is closed without an End. It has no Reply.
	Census bool `json:"census,omitempty"`
	// Next and Dismiss have no Reply: a refusal is the write's errno. Next and
	// Aside are only for BatchFile. The methods of Job describe them.
	Next    *JobSpec `json:"next,omitempty"`
	Dismiss bool     `json:"dismiss,omitempty"`
	Aside   *Aside   `json:"aside,omitempty"`
}

// Aside is the message of Job.PublishAside.
type Aside struct {
	Outputs []Publish `json:"outputs,omitempty"`
}

// A JobSpec is what a job holds, and how long it will wait.
type JobSpec struct {
	Name Text `json:"name,omitempty"`
	// Command is shown in the tables in place of the client's command line.
	Command Text `json:"command,omitempty"`
	// CommandDigest stands for the whole command, if Command is only its start.
	CommandDigest string `json:"command_digest,omitempty"`
	// Restartable means that the user chose the Name. Such a job is a step of the
	// nearest one like it that it runs in.
	Restartable bool `json:"restartable,omitempty"`
	// Restart continues the failed run of a Restartable job, if there is one.
	Restart bool `json:"restart,omitempty"`
	// RestartAt names the step from which a Restart runs, and RestartAfter the last
	// one that it skips. Either overrules what the daemon would choose or refuse.
	RestartAt    Text `json:"restart_at,omitempty"`
	RestartAfter Text `json:"restart_after,omitempty"`
	// Identity is set by a 'dsfs run' that has a name, or is inside a job.
	Identity *StepIdentity `json:"identity,omitempty"`
	// SHR and OLD are dataset names. A name in both is held OLD.
	SHR     []Text `json:"shr,omitempty"`
	OLD     []Text `json:"old,omitempty"`
	Enqueue *Named `json:"enqueue,omitempty"`
	DDs     []DD   `json:"dds,omitempty"`
	// Atomic, if set, makes all that the job's members change a transaction.
	Atomic *Atomic `json:"atomic,omitempty"`
	// Umask applies to the datasets that DDs create.
	Umask uint32 `json:"umask,omitempty"`
	// Locate only asks what datasets the DDs mean now. The answer is Done or Failed.
	Locate bool `json:"locate,omitempty"`
	// Latest makes a Locate count the generations that other steps of the job have added.
	Latest bool `json:"latest,omitempty"`
	// NoWait and Timeout also govern the opens made inside the job.
	NoWait  bool          `json:"nowait,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Test only asks whether the job would be granted now.
	Test bool `json:"test,omitempty"`
	// Mark is the client's proc.Mark. If the job is closed without an End,
	// the daemon kills the processes that bear it before releasing the holds.
	Mark uint64 `json:"mark,omitempty"`
	// HasChildren says that the client has children already, which the daemon
	// must not kill with the job.
	HasChildren bool `json:"has_children,omitempty"`
	// Deferred gives the job no members until an Adopt. Otherwise they are
	// the client and its descendants.
	Deferred bool `json:"deferred,omitempty"`
	// Batch submits a Deferred job through BatchFile.
	Batch bool `json:"-"`
}

// TokenVariable is where 'dsfs run' tells its command the job's token.
const TokenVariable = "DSFS_TOKEN"

// A StepIdentity is what a restart compares, to know that a step is the one that ran before.
type StepIdentity struct {
	// Arguments is a digest of the command line and the in-stream data, and Code
	// one of the program and its script.
	Arguments string `json:"arguments,omitempty"`
	Code      string `json:"code,omitempty"`
	// Variables has a digest of each variable of the environment.
	Variables map[string]string `json:"variables,omitempty"`
	// Input is what standard input is, as /proc names it, unless that is in-stream data.
	Input Text `json:"input,omitempty"`
	// Output is the dataset that is standard output, if any. The shell has emptied it, unless
	// Appends is set. Logs means that it has standard error too.
	Output  Text `json:"output,omitempty"`
	Appends bool `json:"appends,omitempty"`
	Logs    bool `json:"logs,omitempty"`
}

// Named is a named enqueue.
type Named struct {
	Scope  string `json:"scope"`
	QName  Text   `json:"qname"`
	RName  Text   `json:"rname"`
	Shared bool   `json:"shared,omitempty"`
}

// Adopt makes the process that writes it, and its descendants, the members of
// a granted Deferred job. That process must be the job's client or descend
// from it. It has no Reply: a refusal is the write's errno.
type Adopt struct {
	// Mark replaces JobSpec.Mark.
	Mark uint64 `json:"mark,omitempty"`
}

// Publish atomically gives an unnamed file the name of a dataset that the job
// holds OLD. The content is on the disk before it has the name, and a
// replacement is durable before the Reply.
type Publish struct {
	// Inode is that of a file which the client's user has open with O_TMPFILE.
	Inode uint64 `json:"inode"`
	Name  Text   `json:"name"`
	// InPlace keeps the owner, mode and extended attributes of the dataset
	// replaced.
	InPlace bool `json:"in_place,omitempty"`
	// Keep makes the content that is replaced a version, though no rule asks for that.
	Keep bool `json:"keep,omitempty"`
}

// End withdraws a waiting job, or applies a granted job's dispositions and
// releases its holds.
type End struct {
	Abnormal bool `json:"abnormal,omitempty"`
	// Unstarted means that the command never ran, so no disposition applies.
	Unstarted bool `json:"unstarted,omitempty"`
	// Exit is the command's status, and Why says what else ended the job.
	Exit *int `json:"exit,omitempty"`
	Why  Text `json:"why,omitempty"`
}

// A State is the news that a Reply carries.
type State string

// Start is answered by Granted or Failed, perhaps after Waiting, or for a step
// of a restart by Skipped. Publish is answered by Done or Failed, and End by
// Ended. Lost may come at any time.
const (
	Waiting State = "waiting"
	Granted State = "granted"
	Skipped State = "skipped"
	Failed  State = "failed"
	Done    State = "done"
	Ended   State = "ended"
	Lost    State = "lost"
)

// A Reply is the daemon's answer to a Message.
type Reply struct {
	State State  `json:"state"`
	Token string `json:"token,omitempty"`
	// Datasets has the name that each of the job's DDs has come to mean.
	Datasets []Text       `json:"datasets,omitempty"`
	Error    *fault.Error `json:"error,omitempty"`
	// Errors answers an Aside, with an error or nil for each output.
	Errors []*fault.Error `json:"errors,omitempty"`
	// Exit is the status that a Skipped step had.
	Exit int `json:"exit,omitempty"`
	// Notes are sentences for the job's user.
	Notes []string `json:"notes,omitempty"`
	// Wants is set, with an Error, if a deadlock has rolled an atomic job back.
	Wants *Wants `json:"wants,omitempty"`
	// Undone has what an abnormal end did.
	Undone []Undone `json:"undone,omitempty"`
}

// Undone is a dataset that an abnormal disposition has changed.
type Undone struct {
	Dataset Text           `json:"dataset"`
	Effect  dataset.Effect `json:"effect"`
}
