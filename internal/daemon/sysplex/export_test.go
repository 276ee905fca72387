package sysplex

import "google.golang.org/grpc"

// ProbeTimeout is how long Settle waits for an answer.
const ProbeTimeout = probeTimeout

// StartOn is Start for a fake store.
var StartOn = (*Member).startOn

// ResumeOn is Resume for a fake store.
var ResumeOn = (*Member).resumeOn

// WithDialOptions returns a Config whose connection to etcd has more options.
func WithDialOptions(options []grpc.DialOption, c Config) Config {
	c.dialOptions = options
	return c
}
