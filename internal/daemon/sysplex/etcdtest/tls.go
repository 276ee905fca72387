package etcdtest

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.uber.org/zap"
)

// Certificates are the files of a self-signed certificate, which serves as the
// server's, the client's and the authority's.
type Certificates struct{ Cert, Key string }

// NewCertificates makes them for the length of a test.
func NewCertificates(tb testing.TB) *Certificates {
	tb.Helper()
	info, err := transport.SelfCert(zap.NewNop(), tb.TempDir(), []string{"127.0.0.1:0"}, 1, x509.ExtKeyUsageClientAuth)
	require.NoError(tb, err)
	return &Certificates{info.CertFile, info.KeyFile}
}

func (c *Certificates) serverConfig() map[string]any {
	return map[string]any{"client-transport-security": map[string]any{
		"cert-file": c.Cert, "key-file": c.Key, "trusted-ca-file": c.Cert, "client-cert-auth": true,
	}}
}

func (c *Certificates) clientConfig(tb testing.TB) *tls.Config {
	tb.Helper()
	config, err := transport.TLSInfo{CertFile: c.Cert, KeyFile: c.Key, TrustedCAFile: c.Cert}.ClientConfig()
	require.NoError(tb, err)
	return config
}
