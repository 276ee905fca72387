package ctl

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// BatchFile is JobFile for a job that may go on to other items with Next. Each
// open has its own inode, so a write that waits for the disk stalls no other job.
const BatchFile = "work/.batch"

// Next makes a batch's job that of its next item, in one request. The datasets of
// the last item are released, unless it has one OLD: then they are set aside until
// PublishAside or End. If Next fails, as when a dataset is busy, nothing has changed.
func (j *Job) Next(spec JobSpec) error { return j.send(Message{Next: &spec}) }

// Dismiss leaves a job with no members, so that what this process starts from now
// on must wait for the job's datasets.
func (j *Job) Dismiss() error { return j.send(Message{Dismiss: true}) }

// NewPublish describes the publishing of temp, which was opened with O_TMPFILE in
// the directory of the dataset called name.
func NewPublish(temp *os.File, name string, inPlace bool) (Publish, error) {
	var st unix.Statx_t
	if err := unix.Statx(int(temp.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st); err != nil {
		return Publish{}, fmt.Errorf("publish %s: %w", Quote(name), err)
	}
	return Publish{Inode: st.Ino, Name: Text(name), InPlace: inPlace}, nil
}

// PublishAside publishes outputs of the items that Next has set aside, and releases
// all those items' datasets. It returns an error or nil for each output, and the
// job's own error. It updates Token, and Next cannot be called again.
func (j *Job) PublishAside(outputs []Publish) ([]error, error) {
	var reply Reply
	err := j.send(Message{Aside: &Aside{Outputs: outputs}})
	if err == nil {
		reply, err = j.receive()
	}
	errs := slices.Repeat([]error{err}, len(outputs))
	if err != nil {
		return errs, err
	}
	j.Token = reply.Token
	for i, failure := range reply.Errors {
		if failure != nil {
			errs[i] = failure
		}
	}
	return errs, nil
}
