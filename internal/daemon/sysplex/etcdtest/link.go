package etcdtest

import (
	"net"
	"sync"

	"github.com/stretchr/testify/require"
)

// A Link is one client's network to a cluster, which a test can break.
type Link struct {
	// Endpoints stand for the cluster's.
	Endpoints []string

	mu                        sync.Mutex
	dropRequests, dropReplies bool
	conns                     []net.Conn
}

// Link returns a new, sound link.
func (c *Cluster) Link() *Link {
	c.tb.Helper()
	l := &Link{}
	c.tb.Cleanup(l.Mend)
	for _, m := range c.Members {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(c.tb, err)
		c.tb.Cleanup(func() { _ = listener.Close() })
		l.Endpoints = append(l.Endpoints, listener.Addr().String())
		go l.serve(listener, m.Endpoint)
	}
	return l
}

// Cut silently drops everything.
func (l *Link) Cut() { l.set(true, true) }

// Deafen lets requests through, and drops what etcd sends back.
func (l *Link) Deafen() { l.set(false, true) }

// Mend closes the connections, which have gaps, and lets new ones work.
func (l *Link) Mend() { l.set(false, false) }

func (l *Link) set(dropRequests, dropReplies bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropRequests, l.dropReplies = dropRequests, dropReplies
	if !dropReplies {
		for _, conn := range l.conns {
			_ = conn.Close()
		}
		l.conns = nil
	}
}

func (l *Link) serve(listener net.Listener, endpoint string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", endpoint)
		if err != nil {
			_ = client.Close()
			continue
		}
		l.mu.Lock()
		l.conns = append(l.conns, client, server)
		l.mu.Unlock()
		go l.relay(server, client, &l.dropRequests)
		go l.relay(client, server, &l.dropReplies)
	}
}

func (l *Link) relay(to, from net.Conn, drop *bool) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		l.mu.Lock()
		dropped := *drop
		l.mu.Unlock()
		if err == nil && !dropped {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}
