package sandbox

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Topology is the way that Redis servers are arranged.
type Topology string

// The topologies. The zero value means Single.
const (
	Single   Topology = "single"
	Sentinel Topology = "sentinel"
	Cluster  Topology = "cluster"
)

// NodeTimeout is how long a master may be dead or frozen before Sentinel or a
// cluster gives up on it.
const NodeTimeout = 3 * time.Second

// RedisOptions describes a deployment. The zero value is one plain server.
type RedisOptions struct {
	Topology Topology
	// Masters is the number of masters in a Cluster. The default is 3.
	Masters int
	// Replicas is the number of replicas of each master. The default is 1 under
	// Sentinel and 0 in a Cluster.
	Replicas int
	// User and Password protect the data nodes. Sentinel itself asks for neither.
	User, Password string
	// TLS makes every server speak only TLS, with a certificate that Redis.CAFile verifies.
	TLS bool
	// Args are extra arguments for each data node, such as "--maxmemory", "2mb".
	Args []string
	// AllowEmbedded lets an in-process imitation stand in for a Single server
	// without Args when redis-server is not installed.
	AllowEmbedded bool
}

func (o RedisOptions) resolve() (RedisOptions, error) {
	o.Topology = cmp.Or(o.Topology, Single)
	switch {
	case !slices.Contains([]Topology{Single, Sentinel, Cluster}, o.Topology):
		return o, fmt.Errorf("unknown Topology %q", o.Topology)
	case o.Masters < 0 || o.Replicas < 0:
		return o, errors.New("negative Masters or Replicas")
	case o.Masters > 1 && o.Topology != Cluster:
		return o, errors.New("several Masters need a Cluster")
	case o.Replicas > 0 && o.Topology == Single:
		return o, errors.New("a Single server has no Replicas")
	case o.User != "" && o.Password == "":
		return o, errors.New("a User needs a Password")
	}
	switch o.Topology {
	case Single:
		o.Masters = 1
	case Sentinel:
		o.Masters, o.Replicas = 1, cmp.Or(o.Replicas, 1)
	case Cluster:
		o.Masters = cmp.Or(o.Masters, 3)
	}
	return o, nil
}

// Redis is a private Redis deployment. Its methods are safe for concurrent use.
type Redis struct {
	// Embedded reports whether the server is the in-process imitation.
	Embedded bool
	// CAFile is the PEM file that verifies the servers, if they use TLS.
	CAFile string

	opts     RedisOptions
	ws       *workspace
	bin      string
	tls      *tls.Config
	nodes    []*Node
	sentinel string // Its address.
}

// StartRedis starts a deployment and returns once all of it is ready.
func StartRedis(ctx context.Context, opts RedisOptions) (*Redis, error) {
	opts, err := opts.resolve()
	if err != nil {
		return nil, fmt.Errorf("sandbox: start Redis: %w", err)
	}
	r := &Redis{opts: opts}
	if r.bin, err = exec.LookPath("redis-server"); err != nil {
		if !opts.AllowEmbedded || opts.Topology != Single || len(opts.Args) > 0 {
			return nil, errors.New("sandbox: redis-server is not installed: run `make servers`")
		}
		r.Embedded = true
	}
	if r.ws, err = newWorkspace("redis", "KILL"); err != nil {
		return nil, fmt.Errorf("sandbox: start Redis: %w", err)
	}
	if err := r.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("sandbox: start Redis: %w", err), r.Close())
	}
	return r, nil
}

func (r *Redis) start(ctx context.Context) error {
	if r.opts.TLS {
		if err := r.makeCertificate(); err != nil {
			return err
		}
	}
	for range r.opts.Masters * (1 + r.opts.Replicas) {
		node := &Node{redis: r}
		err := r.ws.onFreePort(func(addr string) error {
			node.Addr = addr
			return node.Start(ctx)
		})
		if err != nil {
			return err
		}
		r.nodes = append(r.nodes, node)
	}
	switch r.opts.Topology {
	case Sentinel:
		return r.startSentinel(ctx)
	case Cluster:
		return r.formCluster(ctx)
	default:
		return nil
	}
}

// URL returns the deployment's address as the refresher's configuration takes it.
// With TLS, the scheme starts with "rediss".
func (r *Redis) URL() string {
	u := url.URL{Scheme: "redis", Host: r.nodes[0].Addr}
	if r.opts.TLS {
		u.Scheme = "rediss"
	}
	if r.opts.Password != "" {
		u.User = url.UserPassword(r.opts.User, r.opts.Password)
	}
	switch r.opts.Topology {
	case Sentinel:
		u.Scheme += "+sentinel"
		u.Host, u.RawQuery = r.sentinel, "master_name="+masterName
	case Cluster:
		u.Scheme += "+cluster"
		var others []string
		for _, node := range r.nodes[1:] {
			others = append(others, "addr="+node.Addr)
		}
		u.RawQuery = strings.Join(others, "&")
	}
	return u.String()
}

// Client returns a new client with go-redis's default options. The caller closes it.
func (r *Redis) Client() redis.UniversalClient {
	opts := &redis.UniversalOptions{
		Username:      r.opts.User,
		Password:      r.opts.Password,
		TLSConfig:     r.tls.Clone(),
		IsClusterMode: r.opts.Topology == Cluster,
	}
	for _, node := range r.nodes {
		opts.Addrs = append(opts.Addrs, node.Addr)
	}
	if r.opts.Topology == Sentinel {
		opts.Addrs, opts.MasterName = []string{r.sentinel}, masterName
	}
	return redis.NewUniversalClient(opts)
}

// Nodes returns every data node, running or not, always in the same order.
func (r *Redis) Nodes() []*Node { return slices.Clone(r.nodes) }

// Masters returns the nodes that are masters now, leaving out killed and frozen ones.
func (r *Redis) Masters(ctx context.Context) ([]*Node, error) {
	var masters []*Node
	for _, node := range r.nodes {
		if !node.answering() {
			continue
		}
		if r.opts.Topology != Single {
			state, err := node.replication(ctx)
			if err != nil {
				return nil, err
			}
			if state["role"] != "master" {
				continue
			}
		}
		masters = append(masters, node)
	}
	return masters, nil
}

// FlushAll deletes every key on the nodes that Masters returns.
func (r *Redis) FlushAll(ctx context.Context) error {
	masters, err := r.Masters(ctx)
	for _, master := range masters {
		err = errors.Join(err, master.do(ctx, "flushall").Err())
	}
	return err
}

// Close ends the servers and removes their files.
func (r *Redis) Close() error {
	var err error
	for _, node := range r.nodes {
		err = errors.Join(err, node.close())
	}
	return errors.Join(err, r.ws.close())
}
