package sysplex

import "google.golang.org/grpc"

// StartOn is Start for a fake store.
var StartOn = (*Member).startOn

// ResumeOn is Resume for a fake store.
var ResumeOn = (*Member).resumeOn

// WithDialOptions returns a Config whose connection to etcd has more options.
func WithDialOptions(options []grpc.DialOption, c Config) Config {
	c.dialOptions = options
	return c
}
