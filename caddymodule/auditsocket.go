package caddymodule

import (
	"cmp"
	"io"
	"net"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/logging"
)

// socketWriter takes the place of Caddy's net writer for the audit record. That one prints to standard error
// what it cannot send, which would put content into the ordinary log, and may then report no error.
type socketWriter struct {
	*logging.NetWriter
	address caddy.NetworkAddress
	conn    net.Conn
}

const socketTimeout = 10 * time.Second

func newSocketWriter(s *settings, config *logging.NetWriter) *socketWriter {
	address, err := caddy.ParseNetworkAddress(s.text("audit: output", config.Address))
	s.check("audit: output", err)
	if strings.HasPrefix(address.Network, "udp") || address.Network == "unixgram" {
		s.fail("audit: output: datagrams are too small for an entry, and can be lost unnoticed; use tcp or unix")
	}
	return &socketWriter{NetWriter: config, address: address}
}

// OpenWriter returns a writer that is not for concurrent use.
func (w *socketWriter) OpenWriter() (io.WriteCloser, error) {
	if err := w.dial(); err != nil && !w.SoftStart {
		return nil, err
	}
	return w, nil
}

func (w *socketWriter) dial() error {
	conn, err := net.DialTimeout(w.address.Network, w.address.JoinHostPort(0), cmp.Or(time.Duration(w.DialTimeout), socketTimeout))
	if err != nil {
		return err
	}
	w.conn = conn
	// Without this, the first write after the collector has gone would seem to succeed.
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}()
	return nil
}

// Write sends all of a line, or counts none of it, as the next connection has to begin with a whole one.
func (w *socketWriter) Write(line []byte) (int, error) {
	if w.conn != nil && w.send(line) == nil {
		return len(line), nil
	}
	if err := w.dial(); err != nil {
		return 0, err
	}
	if err := w.send(line); err != nil {
		return 0, err
	}
	return len(line), nil
}

func (w *socketWriter) send(line []byte) error {
	_ = w.conn.SetWriteDeadline(time.Now().Add(socketTimeout)) // A closed connection shows in the write.
	_, err := w.conn.Write(line)
	if err != nil {
		_ = w.Close()
	}
	return err
}

func (w *socketWriter) Close() error {
	if w.conn != nil {
		_ = w.conn.Close() // which the reader may have done
	}
	w.conn = nil
	return nil
}
