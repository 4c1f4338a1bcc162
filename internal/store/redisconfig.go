package store

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const redisTimeout = 2 * time.Second

// RedisConfig says how to reach Redis.
type RedisConfig struct {
	// URL is a redis://, rediss:// or unix:// URL. Its user, password and database
	// are always those of the servers that hold the data.
	URL string
	// Roots, if not nil, replace the system's certificate authorities.
	Roots *x509.CertPool `json:"-"`
	// Master makes the URL's host a Sentinel, which knows the master by this name.
	Master                         string
	SentinelUser, SentinelPassword string
	// Cluster makes the URL's host a node of a Redis Cluster.
	Cluster bool
	// Addresses are those of further Sentinels or nodes.
	Addresses []string
}

// errMalformedURL stands in for go-redis's errors, whose text may hold the password.
var errMalformedURL = errors.New("the Redis URL is malformed; expected redis[s]://[[user]:password@]host[:port][/db], with the password percent-encoded")

// Check reports what is wrong with the config. It makes no connection.
func (c RedisConfig) Check() error {
	_, err := c.connector()
	return err
}

// connector returns the function that makes a client, which connects when it is
// first used.
func (c RedisConfig) connector() (func() redis.UniversalClient, error) {
	for _, address := range c.Addresses {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return nil, errors.New("each further address needs the form host:port")
		}
	}
	switch {
	case c.Cluster && c.Master != "":
		return nil, errors.New("`sentinel` and `cluster` exclude each other")
	case c.Master == "" && c.SentinelUser+c.SentinelPassword != "":
		return nil, errors.New("`sentinel_user` and `sentinel_password` need `sentinel <master>`")
	case c.Cluster:
		return c.clusterConnector()
	case c.Master != "":
		return c.sentinelConnector()
	case len(c.Addresses) > 0:
		return nil, errors.New("further addresses need `sentinel` or `cluster`")
	}
	o, err := redis.ParseURL(c.URL)
	if err != nil {
		return nil, errMalformedURL
	}
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, redisTimeout), cmp.Or(o.ReadTimeout, redisTimeout)
	o.MaxRetries, o.DialerRetries = cmp.Or(o.MaxRetries, 1), 1
	o.Protocol, o.Dialer = respVersion, dialer(o.DialTimeout, o.TLSConfig)
	return func() redis.UniversalClient { return redis.NewClient(o) }, c.trust(o.TLSConfig)
}

// errStaleReads is for options that would read ownership from a replica.
var errStaleReads = errors.New("the URL must not route reads to Redis replicas, which may not know a task's owner yet")

func (c RedisConfig) sentinelConnector() (func() redis.UniversalClient, error) {
	o, err := redis.ParseFailoverURL(c.URL)
	if err != nil {
		return nil, errMalformedURL
	} else if o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly {
		return nil, errStaleReads
	}
	o.MasterName, o.SentinelAddrs = c.Master, append(o.SentinelAddrs, c.Addresses...)
	// go-redis takes the URL's login for the Sentinels'.
	o.Username, o.Password = cmp.Or(o.SentinelUsername, o.Username), cmp.Or(o.SentinelPassword, o.Password)
	o.SentinelUsername, o.SentinelPassword = c.SentinelUser, c.SentinelPassword
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, redisTimeout), cmp.Or(o.ReadTimeout, redisTimeout)
	o.MaxRetries, o.DialerRetries = cmp.Or(o.MaxRetries, 1), 1
	o.Protocol, o.Dialer = respVersion, dialer(o.DialTimeout, o.TLSConfig)
	return func() redis.UniversalClient { return redis.NewFailoverClient(o) }, c.trust(o.TLSConfig)
}

// clusterLayoutAge is how long the client trusts what it knows of a cluster's nodes,
// and so how long it may miss a failover.
const clusterLayoutAge = 2 * time.Second

func (c RedisConfig) clusterConnector() (func() redis.UniversalClient, error) {
	o, err := redis.ParseClusterURL(c.URL)
	if err != nil {
		return nil, errMalformedURL
	} else if o.ReadOnly || o.RouteByLatency || o.RouteRandomly {
		return nil, errStaleReads
	}
	if single, err := redis.ParseURL(c.URL); err == nil && single.DB != 0 {
		return nil, fmt.Errorf("a cluster has no database %d", single.DB)
	}
	o.Addrs, o.ClusterStateReloadInterval = append(o.Addrs, c.Addresses...), clusterLayoutAge
	o.DialTimeout, o.ReadTimeout = cmp.Or(o.DialTimeout, redisTimeout), cmp.Or(o.ReadTimeout, redisTimeout)
	o.DialerRetries = 1
	o.Protocol, o.Dialer = respVersion, dialer(o.DialTimeout, o.TLSConfig)
	return func() redis.UniversalClient { return redis.NewClusterClient(o) }, c.trust(o.TLSConfig)
}

func (c RedisConfig) trust(config *tls.Config) error {
	if config != nil {
		config.RootCAs = c.Roots
	} else if c.Roots != nil {
		return errors.New("`ca` needs a rediss:// URL")
	}
	return nil
}

// respVersion has no messages that a server sends unasked. So go-redis drops an idle connection on
// which anything has arrived, and does not try to read that.
const respVersion = 2

// dialer is go-redis's own, except that it lets go-redis look at the socket of a TLS connection. It
// then finds out before it sends a command that the server has closed an idle connection, as
// managed services do. Afterwards is too late for a script, which is never repeated.
func dialer(timeout time.Duration, config *tls.Config) func(ctx context.Context, network, address string) (net.Conn, error) {
	dial := redis.NewDialer(&redis.Options{DialTimeout: timeout, TLSConfig: config})
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if secured, ok := conn.(*tls.Conn); ok && err == nil {
			return withSocket{secured, secured.NetConn().(syscall.Conn)}, nil
		}
		return conn, err
	}
}

type withSocket struct {
	net.Conn
	socket syscall.Conn
}

func (c withSocket) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }
