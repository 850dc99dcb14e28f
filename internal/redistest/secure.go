package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// SecureServer is a redis-server that speaks only TLS, and only to one ACL user.
type SecureServer struct {
	*RealServer
	Username, Password string
	// CertFile is a self-signed certificate for 127.0.0.1 and localhost. It is
	// the authority to trust, and with KeyFile also serves as a client certificate.
	CertFile, KeyFile string

	roots *x509.CertPool
}

// Secure starts a server whose user has the given ACL rules, such as
// "~shop:* resetchannels &shop:* +@all -@dangerous". A client certificate is optional.
func Secure(t testing.TB, rules string) *SecureServer {
	t.Helper()
	dir := t.TempDir()
	s := &SecureServer{
		Username: "gateway",
		Password: rand.Text(),
		CertFile: filepath.Join(dir, "cert.pem"),
		KeyFile:  filepath.Join(dir, "key.pem"),
		roots:    x509.NewCertPool(),
	}
	s.roots.AddCert(writeCertificate(t, s.CertFile, s.KeyFile))
	addr := FreeAddr(t)
	users := fmt.Sprintf("user default off\nuser %s on >%s %s\n", s.Username, s.Password, rules)
	s.RealServer = startReal(t, addr, users, "--port", "0", "--tls-port", portOf(addr),
		"--tls-cert-file", s.CertFile, "--tls-key-file", s.KeyFile,
		"--tls-ca-cert-file", s.CertFile, "--tls-auth-clients", "optional")
	return s
}

// Client returns a client that is logged in and otherwise has default options.
// It is closed with the test.
func (s *SecureServer) Client() *redis.Client {
	return closeWith(s.t, redis.NewClient(&redis.Options{
		Addr: s.Addr(), Username: s.Username, Password: s.Password,
		TLSConfig: &tls.Config{RootCAs: s.roots},
	}))
}

func writeCertificate(t testing.TB, certFile, keyFile string) *x509.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "redistest"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	must(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	cert, err := x509.ParseCertificate(certDER)
	must(t, err)
	return cert
}
