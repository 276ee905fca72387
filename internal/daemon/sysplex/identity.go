package sysplex

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// protocol must change with the keys, the ops or the manager's grant rule, since
// daemons that differed in those would disagree about who holds what.
const protocol = 2

// An identity tells a sysplex from one of the same name in another etcd.
type identity struct {
	Protocol int    `json:"protocol"`
	ID       string `json:"id"`
}

// identify returns the sysplex's identity, which the first daemon chooses.
func (m *Member) identify() (identity, error) {
	id, key := identity{protocol, rand.Text()}, m.keys.identity()
	value, _ := json.Marshal(id) // it has only a number and a string
	var kv *mvccpb.KeyValue
	err := m.etcd.persist(m.ctx, dialTimeout, func(ctx context.Context) error {
		reply, err := m.etcd.Txn(ctx).If(clientv3.Compare(clientv3.Version(key), "=", 0)).
			Then(clientv3.OpPut(key, string(value))).Else(clientv3.OpGet(key)).Commit()
		if err == nil && !reply.Succeeded {
			kv = reply.Responses[0].GetResponseRange().Kvs[0]
		}
		return err
	})
	if err != nil || kv == nil {
		return id, err
	}
	if err := json.Unmarshal(kv.Value, &id); err != nil {
		return id, unreadable(kv.Key, err)
	}
	switch {
	case id.Protocol > protocol:
		return id, fmt.Errorf("sysplex %q uses protocol %d and this dsfs uses %d; run the same version on every host", m.config.Name, id.Protocol, protocol)
	case id.Protocol < protocol:
		return m.upgrade(id)
	}
	return id, nil
}

// upgrade moves a sysplex that has no member to this protocol. What dead systems left
// in the table stays there, and is recovered as usual.
func (m *Member) upgrade(older identity) (identity, error) {
	id, key := identity{protocol, older.ID}, m.keys.identity()
	value, _ := json.Marshal(id) // it has only a number and a string
	upgraded := false
	err := m.etcd.persist(m.ctx, dialTimeout, func(ctx context.Context) error {
		noMember := clientv3.Compare(clientv3.Version(m.keys.members()), "=", 0).WithPrefix()
		reply, err := m.etcd.Txn(ctx).If(noMember).Then(clientv3.OpPut(key, string(value))).Else(clientv3.OpGet(key)).Commit()
		if err != nil {
			return err
		}
		// Another host may have upgraded it first, and joined.
		upgraded = reply.Succeeded || slices.ContainsFunc(reply.Responses[0].GetResponseRange().Kvs, func(kv *mvccpb.KeyValue) bool { return bytes.Equal(kv.Value, value) })
		return nil
	})
	if err == nil && !upgraded {
		err = fmt.Errorf("sysplex %q still has a host with an older dsfs; unmount it on every host, or if a daemon was killed wait for its lease to end, and then mount again", m.config.Name)
	}
	return id, err
}
