package harness

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// Authority issues certificates.
type Authority struct {
	tls.Certificate
	File string
}

func NewAuthority(t *testing.T) Authority {
	ca := Issue(t, nil, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	file, _ := WritePEM(t, ca)
	return Authority{ca, file}
}

func Issue(t *testing.T, by *Authority, template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template.Subject.CommonName, template.NotBefore, template.NotAfter = "test", time.Now().Add(-time.Hour), cmp.Or(template.NotAfter, time.Now().Add(time.Hour))
	parent, signer := template, any(key)
	if by != nil {
		parent, signer, template.Subject.CommonName = by.Leaf, by.PrivateKey, "leaf"
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	Must(t, err)
	leaf, err := x509.ParseCertificate(der)
	Must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func WritePEM(t *testing.T, c tls.Certificate) (certificate, key string) {
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	Must(t, err)
	return WriteFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}))),
		WriteFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
}

func (ca Authority) Server(t *testing.T) (certificate, key string) {
	return WritePEM(t, Issue(t, &ca, &x509.Certificate{DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}))
}

func (ca Authority) Roots() *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	return roots
}

// Client trusts the authority, and presents a certificate unless that is nil. It
// makes a handshake for each request.
func (ca Authority) Client(own *tls.Certificate) *http.Client {
	config := &tls.Config{RootCAs: ca.Roots(), MinVersion: tls.VersionTLS12}
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	}
	dial := func(_, address string) (net.Conn, error) { return net.Dial("tcp", "127.0.0.1:"+Port(address)) }
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, Dial: dial, DisableKeepAlives: true}}
}

// Impersonate has a gateway reach handler in place of every HTTPS host. It sets
// up a proxy on loopback that connects to nothing else, and returns the file of
// the authority that vouches for the hosts.
func Impersonate(t *testing.T, c *Caddy, handler http.HandlerFunc) (authorityFile string) {
	ca, hosts := NewAuthority(t), httptest.NewUnstartedServer(handler)
	hosts.TLS = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return new(Issue(t, &ca, &x509.Certificate{DNSNames: []string{hello.ServerName}})), nil
	}}
	hosts.StartTLS()
	t.Cleanup(hosts.Close)
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", hosts.Listener.Addr().String())
		if err != nil {
			return
		}
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}))
	t.Cleanup(tunnel.Close)
	c.Env = append(c.Env, "HTTPS_PROXY="+tunnel.URL, "NO_PROXY=", "no_proxy=", "SSL_CERT_FILE="+ca.File)
	return ca.File
}
